"""One publication as SQL statements, and what their errors mean, for any driver.

The type's schema is installed in the database. The statement that publishes also tells whether we checked
the payload against that very schema, and publishes only if so. So it costs no round trip, and is never stale.
"""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .errors import IdempotencyConflict, InvalidEvent, PublishError

if TYPE_CHECKING:
    from ...schemas.avro.encoder import AvroEncoder

Values = dict[str, str | None]
#: Yields a statement with `%(name)s` placeholders and its values, is sent its row, and returns the version.
Steps = Generator[tuple[str, Values], Sequence[Any], int]
_ARGUMENTS = ", ".join(
    f"CAST(CAST(%({name})s AS text) AS jsonb)"
    if name in ("payload", "metadata")
    else f"CAST(%({name})s AS text)"
    for name in ("type", "payload", "op", "link_key", "idempotency_key", "tenant", "metadata", "traceparent")
)
_OTHER = '"{0}".other_schema(CAST(%(type)s AS text), CAST(%(digest)s AS text))'
_PUBLISH = f'"{{0}}".publish({_ARGUMENTS})'
_CHECKED = f"SELECT other, CASE WHEN other IS NULL THEN {_PUBLISH} END FROM {_OTHER} other"
_HAS_SCHEMAS = "SELECT to_regprocedure('\"{0}\".other_schema(text, text)') IS NOT NULL"
_IN_TESTS = (
    ". A test database learns of a declared type when it is created anew, and of one with a table from "
    "laneway.testing.prepare"
)
#: For each connection or pool, and each Postgres schema: the Avro schemas of its types, as last seen.
_seen: WeakKeyDictionary[object, dict[str, dict[str, str]]] = WeakKeyDictionary()


def steps(owner: object, schema: str, values: Values) -> Steps:
    """`owner` is something that always leads to the same database."""
    if not re.fullmatch(r"[a-z0-9_]+", schema):
        raise _not_installed(schema)
    known = _seen.setdefault(owner, {})
    if schema not in known:
        if not (yield _HAS_SCHEMAS.format(schema), {})[0]:  # The application was upgraded before `init` ran.
            return int((yield "SELECT " + _PUBLISH.format(schema), values)[0])
        known[schema] = {}
    texts, kind = known[schema], str(values["type"]).lower()
    while True:
        digest, problem = _check(texts.get(kind, ""), values)
        if problem:
            (other,) = yield "SELECT " + _OTHER.format(schema), {"type": values["type"], "digest": digest}
            if other is None:
                raise InvalidEvent(f"the payload breaks the schema of '{values['type']}': {problem}")
        else:
            other, version = yield _CHECKED.format(schema), values | {"digest": digest}
            if other is None:
                return int(version)
        texts[kind] = other


def perform(plan: Steps, execute: Callable[[str, Values], Sequence[Any]]) -> int:
    step = next(plan)
    while True:
        row = execute(*step)
        try:
            step = plan.send(row)
        except StopIteration as end:
            return int(end.value)


def _check(text: str, values: Values) -> tuple[str, str | None]:
    if not text:
        return "", None
    from ...schemas.avro.values import Mismatch

    encoder, payload = _encoder(text), values["payload"] or ""
    try:
        # A delete needs only its key. The SQL function refuses any other operation, and what is no object.
        if str(values["op"]).lower() == "upsert" and payload.startswith("{"):
            encoder.check(payload)
    except Mismatch as error:
        return encoder.schema.digest, str(error)
    return encoder.schema.digest, None


@lru_cache(256)
def _encoder(text: str) -> "AvroEncoder":
    from ...schemas.avro.encoder import AvroEncoder  # Only an application with schemas loads fastavro.
    from ...schemas.avro.schema import AvroSchema

    return AvroEncoder(AvroSchema(text, "the installed schema"))


@contextmanager
def explained(schema: str) -> Iterator[None]:
    """Deadlocks, serialization failures and lost connections pass as they are, for the caller's retry."""
    try:
        yield
    except PublishError:
        raise
    except Exception as error:
        cause: Any = error
        while cause.__cause__:  # Frameworks wrap the driver's error.
            cause = cause.__cause__
        state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
        details = getattr(cause, "diag", cause)
        message = getattr(details, "message_primary", None) or str(cause)
        if state.startswith("22"):
            raise InvalidEvent(message + _IN_TESTS * message.startswith("no type ")) from error
        if state == "23505" and getattr(details, "constraint_name", None) == "idempotency_keys_pkey":
            raise IdempotencyConflict(message) from error
        if state in ("3F000", "42883"):
            raise _not_installed(schema) from error
        if state == "42501":
            raise PublishError(
                f"this role may not publish; grant it USAGE ON SCHEMA {schema} "
                f"and EXECUTE ON FUNCTION {schema}.publish"
            ) from error
        raise


def _not_installed(schema: str) -> PublishError:
    return PublishError(
        f"Laneway is not installed in schema '{schema}'; run `laneway init`, or pass schema=. A test "
        "database gets it from a migration: InstallLaneway() of laneway.outbox.migrations.django, or "
        "install_laneway() of laneway.outbox.migrations.alembic"
    )
