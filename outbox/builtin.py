"""The built-in relay: read the oldest rows, send them, delete them."""

import time
from contextlib import closing
from typing import NoReturn

from psycopg import postgres
from psycopg.pq import Format

from .duty import Duty
from .queries import statement
from .records import OPTIONAL, REQUIRED, constant_headers
from .sender import Headers, Record, Sender

BATCH_ROWS = 5000
BATCH_BYTES = 4 * 2**20
#: It polls, because NOTIFY would make all the application's commits take turns. The pause is a hundredth of
#: the time since the last event, within these bounds.
MIN_PAUSE_SECONDS = 0.001
MAX_PAUSE_SECONDS = 0.05
# A row of batch.sql: key, value, extras, the required headers up to the version, then the optional ones.
_REQUIRED = tuple(REQUIRED.values())
_VERSION = 2 + len(REQUIRED)


def relay(duty: Duty) -> NoReturn:
    config, connection = duty.config, duty.connection
    batch = statement(config, "batch").replace("@rows@", str(BATCH_ROWS)).replace("@bytes@", str(BATCH_BYTES))
    settle = statement(config, "settle")
    constant: Headers = [(name, value.encode()) for name, value in constant_headers(config).items()]
    reader = connection.cursor(binary=True)
    # Text is passed on as it arrives, without being decoded and encoded again.
    if as_bytes := reader.adapters.get_loader(postgres.types["bytea"].oid, Format.BINARY):
        reader.adapters.register_loader("text", as_bytes)
    last_event = time.monotonic()
    with closing(Sender(config, while_waiting=duty.keep)) as sender:
        while True:
            duty.keep()
            rows = reader.execute(batch, prepare=True).fetchall()
            if not rows:
                sender.serve()
                idle = time.monotonic() - last_event
                duty.stop.wait(min(max(idle / 100, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS))
                continue
            ends = sender.send([_record(row, constant) for row in rows])
            # If the topic was replaced meanwhile, nobody knows which of the two has these events.
            duty.confirm_topic()
            versions = "{" + b",".join([row[_VERSION] for row in rows]).decode() + "}"
            values = {"partitions": list(ends), "ends": list(ends.values()), "topic": duty.topic_id}
            connection.execute(settle, {"versions": versions, **values})
            last_event = time.monotonic()


def _record(row: tuple[bytes, ...], constant: Headers) -> Record:
    headers: Headers = [*zip(_REQUIRED, row[3 : _VERSION + 1], strict=True), *constant]
    if row[2]:
        optional = zip(OPTIONAL, row[_VERSION + 1 :], strict=True)
        headers += [(name, value) for (_, name, _), value in optional if value is not None]
    return row[0], row[1], headers
