"""How a row of the outbox becomes a Kafka record, under either relay."""

from ...runtime.kafka import ENVELOPE_BYTES
from ...schemas.config import Config
from ...schemas.events.wire import METADATA_HEADER, OVERSIZE_HEADER

#: What a relay's producer accepts: the most that max_event_bytes can be, since rows that were written under
#: a higher limit may still be in the outbox.
MAX_RECORD_BYTES = 64 * 2**20 + ENVELOPE_BYTES
#: Column and header.
REQUIRED = {
    "specversion": "ce_specversion",
    "id": "ce_id",
    "type": "ce_type",
    "time": "ce_time",
    "subject": "ce_subject",
    "operation": "ce_operation",
    "version": "ce_sequence",
}
#: Column, header, and the letter in `extras` that says it is present.
OPTIONAL = (
    ("tenant", "ce_tenant", "t"),
    ("traceparent", "traceparent", "p"),
    ("metadata", METADATA_HEADER, "m"),
    ("oversize", OVERSIZE_HEADER, "o"),
)


def constant_headers(config: Config) -> dict[str, str]:
    return {"ce_source": f"/laneway/{config.name}", "content-type": "application/json"}
