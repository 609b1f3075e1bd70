"""A test's way to its database, whichever framework and driver it has."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import Conninfo, TransactionStatus
from psycopg.rows import tuple_row

from ..runtime.errors import LanewayError


class Borrowed:
    """The driver's own connection, with whatever transaction the test has open."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def dsn(self) -> str:
        """For a second connection to the same server, as the same user."""
        info = self._connection.info
        given = info.get_parameters() if hasattr(info, "get_parameters") else info.dsn_parameters
        known = {option.keyword.decode() for option in Conninfo.get_defaults()}  # psycopg2 has its own libpq.
        options = {key: value for key, value in given.items() if key in known and value}
        options |= {"host": info.host, "port": info.port, "password": info.password or None}
        return make_conninfo(**options)

    def rows(self, query: str) -> list[Any]:
        """It leaves no transaction open that the test has not begun."""
        connection = self._connection
        idle = connection.info.transaction_status == TransactionStatus.IDLE
        if isinstance(connection, psycopg.Connection):
            cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        else:
            cursor = connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
        try:
            with closing(cursor):
                cursor.execute(query)
                return list(cursor.fetchall()) if cursor.description else []
        finally:
            if idle and not connection.autocommit and not connection.closed:
                connection.commit()


@contextmanager
def borrow(database: Any) -> Iterator[Borrowed]:
    """Of Django, SQLAlchemy, psycopg or psycopg2. An engine or a URL gives a connection for the while."""
    if isinstance(database, str):
        with psycopg.connect(database, autocommit=True) as connection:
            yield Borrowed(connection)
    elif hasattr(database, "settings_dict"):
        if not is_for_tests(database):
            raise LanewayError(
                f"Django's database '{database.alias}' is not a Postgres test database; "
                "use it from a test that Django's runner or pytest-django gives that database"
            )
        database.ensure_connection()
        yield Borrowed(database.connection)
    elif hasattr(database, "raw_connection"):
        with database.connect() as connection:
            yield _of_driver(connection.connection.dbapi_connection)
    elif type(database).__module__.startswith("sqlalchemy.ext.asyncio"):
        yield _of_driver(database)
    elif hasattr(database, "get_bind"):
        yield _of_driver(database.connection().connection.dbapi_connection)
    elif hasattr(database, "exec_driver_sql"):
        yield _of_driver(database.connection.dbapi_connection)
    else:
        yield _of_driver(database)


def is_for_tests(django: Any) -> bool:
    """Until Django has made a test database, its connection leads to the real one."""
    settings = django.settings_dict
    prefix = settings["TEST"].get("NAME") or "test_"
    return django.vendor == "postgresql" and str(settings["NAME"]).startswith(prefix)


def _of_driver(connection: Any) -> Borrowed:
    second = sys.modules.get("psycopg2.extensions")
    if isinstance(connection, psycopg.Connection) or (second and isinstance(connection, second.connection)):
        return Borrowed(connection)
    raise TypeError(
        f"a {type(connection).__name__} cannot be used; give a sync connection, session or engine on psycopg "
        "or psycopg2, or else the database's URL, which shows what is committed"
    )
