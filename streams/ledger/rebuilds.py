"""The rebuilds that have begun and not ended."""

from typing import NamedTuple

from psycopg.types.json import Jsonb

from ...runtime.postgres import Connection
from ...schemas.config import Config


class Begun(NamedTuple):
    successor: str
    formers: dict[str, str]


def read_rebuilds(ledger: Connection, config: Config) -> dict[str, Begun]:
    """By target."""
    rows = ledger.execute(
        "SELECT target, successor, formers FROM rebuilds WHERE deployment = %s", [config.name]
    )
    return {target: Begun(*rest) for target, *rest in rows}


def begin_rebuild(ledger: Connection, config: Config, target: str, begun: Begun) -> None:
    values = [config.name, target, begun.successor, Jsonb(begun.formers)]
    ledger.execute("INSERT INTO rebuilds VALUES (%s, %s, %s, %s)", values)


def end_rebuild(ledger: Connection, config: Config, target: str) -> None:
    ledger.execute("DELETE FROM rebuilds WHERE (deployment, target) = (%s, %s)", [config.name, target])


def unfinished(target: str) -> str:
    command = f"laneway rebuild --target {target}"
    return (
        f"a rebuild has not ended; unless it is running, `{command}` goes on, and `--cancel` drops its copy"
    )
