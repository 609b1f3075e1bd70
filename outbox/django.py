"""Publishing inside a Django transaction."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from django.db import connections, transaction  # type: ignore[import-untyped]

from .publishing.api import Options, values_of
from .publishing.calls import Values, explained, perform, steps
from .publishing.errors import NoTransaction


def publish(
    type: str,
    payload: Mapping[str, Any],
    *,
    using: str = "default",
    schema: str = "laneway",
    **options: Unpack[Options],
) -> int:
    """Add an event to the transaction of the database `using`, and return its version. Never commits."""
    connection = connections[using]
    if connection.vendor != "postgresql":
        raise TypeError(f"the database '{using}' is {connection.vendor}; name the Postgres source in using=")
    if connection.get_autocommit():
        raise NoTransaction(
            f"the database '{using}' is in autocommit mode; call publish inside `transaction.atomic()`, "
            "together with the change that it reports"
        )

    def execute(statement: str, values: Values) -> Sequence[Any]:
        # Or a block that caught the error would seem to commit, and run its on_commit hooks.
        with transaction.mark_for_rollback_on_error(using), connection.cursor() as cursor:
            cursor.execute(statement, values or None)
            return tuple(cursor.fetchone())

    with explained(schema):
        return perform(steps(connection, schema, values_of(type, payload, **options)), execute)
