"""What other processes ask of the WAL relay. Under another relay there is no signal, and they do without."""

from collections.abc import Callable
from typing import NamedTuple

from ....runtime.postgres import Connection
from ....runtime.waiting import until
from ....schemas.config import Config
from ...queries import schema_of

#: With the hash of the schema's name. The relay takes it, shared, between seeing a batch and sending it.
GATE_LOCK = 0x6C616E68
#: A relay that is not behind answers within this time.
PROMPT_SECONDS = 1.0
BEHIND = "the relay has not read the WAL up to here; `laneway status` shows whether a worker runs it"


class Reply(NamedTuple):
    version: int | None
    """The first of those that were set aside. None until the relay has come to it."""
    last: int | None
    """That of the last event which its transaction had before it."""


def is_stamping(source: Connection, config: Config) -> bool:
    """In a transaction, that stays so until its end."""
    return bool(source.execute(f"SELECT {schema_of(config)}.is_stamping()").fetchall()[0][0])


def send(source: Connection, schema: str, count: int = 1) -> int | None:
    """Returns its id. It takes its place among the events when it is committed."""
    id: int | None = source.execute(f"SELECT {schema}.signal(0, %s::integer)", [count]).fetchall()[0][0]
    return id


def reply(source: Connection, schema: str, id: int, seconds: float = 0) -> Reply | None:
    """It waits that long for a version. None if there is no such signal, as after a restore."""
    query, found = f"SELECT version, last FROM {schema}.signals WHERE id = %s", list[Reply]()

    def settled() -> bool:
        found[:] = [Reply(*row) for row in source.execute(query, [id])]
        return not found or found[0].version is not None

    until(settled, min(seconds, 0.03), 0.002) or until(settled, seconds, 0.02)
    return found[0] if found else None


def reserve(source: Connection, config: Config, count: int, attend: Callable[[str], None]) -> int | None:
    """The first of `count` versions. Each change with a lower one is visible, and no other has these."""
    schema = schema_of(config)
    while id := send(source, schema, count):
        while found := reply(source, schema, id, PROMPT_SECONDS):
            if found.version is not None:
                return found.version
            attend(BEHIND)
    return None


def hold_back(source: Connection, config: Config) -> None:
    """Until this transaction ends, the relay sends nothing that is committed from now on."""
    source.execute("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [GATE_LOCK, config.postgres.schema_name])
