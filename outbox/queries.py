"""The statements in `sql/`, and the schema that they run in."""

from functools import cache
from pathlib import Path

from psycopg import sql

from ..schemas.config import Config

FOLDER = Path(__file__).parent / "sql"


@cache
def source(name: str) -> str:
    return (FOLDER / f"{name}.sql").read_text("utf-8")


def schema_of(config: Config) -> str:
    """Quoted, ready to stand in a statement."""
    return sql.Identifier(config.postgres.schema_name).as_string()


def statement(config: Config, name: str) -> str:
    return source(name).replace("@schema@", schema_of(config))
