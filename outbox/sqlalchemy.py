"""Publishing inside a SQLAlchemy transaction, with any Postgres driver."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from sqlalchemy import Connection, text
from sqlalchemy.orm import Session, scoped_session

from .publishing.api import Options, values_of
from .publishing.calls import Values, explained, perform, steps
from .publishing.errors import NoTransaction

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session


def publish(
    session: Session | scoped_session[Any] | Connection,
    type: str,
    payload: Mapping[str, Any],
    *,
    schema: str = "laneway",
    **options: Unpack[Options],
) -> int:
    """Add an event to the transaction, and return its version. Never flushes or commits."""
    if not isinstance(session, Session | scoped_session | Connection):
        raise TypeError(
            f"publish needs a Session or a Connection, and got {session.__class__.__name__}; "
            "an async one goes to apublish"
        )
    connection = session if isinstance(session, Connection) else session.connection()
    if connection.dialect.name != "postgresql":
        raise TypeError(f"the connection is to {connection.dialect.name}; pass one to the Postgres source")
    if getattr(connection.connection.dbapi_connection, "autocommit", False):
        raise NoTransaction(
            "the isolation level is AUTOCOMMIT; publish in a real transaction, "
            "together with the change that it reports"
        )

    def execute(statement: str, values: Values) -> Sequence[Any]:
        return connection.execute(text(statement % {name: f":{name}" for name in values}), values).one()

    with explained(schema):
        return perform(steps(connection.engine, schema, values_of(type, payload, **options)), execute)


async def apublish(
    session: "AsyncSession | async_scoped_session[Any] | AsyncConnection",
    type: str,
    payload: Mapping[str, Any],
    *,
    schema: str = "laneway",
    **options: Unpack[Options],
) -> int:
    """`publish`, for an async session or connection."""
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session  # Needs greenlet.

    if not isinstance(session, AsyncSession | async_scoped_session | AsyncConnection):
        raise TypeError(
            f"apublish needs an AsyncSession or an AsyncConnection, and got {session.__class__.__name__}"
        )
    connection = session if isinstance(session, AsyncConnection) else await session.connection()
    return await connection.run_sync(lambda inner: publish(inner, type, payload, schema=schema, **options))
