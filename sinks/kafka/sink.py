"""A topic for other teams: every event, or each record's current state.

The sink is not `ordered`, so a lane's next event is sent only once Kafka has taken the one before. An
idempotent producer alone would let an event pass a refused one. A transaction would not, but readers see
aborted records unless they ask not to, and an open one stalls the rest when its worker dies. The price is a
round trip for each event of one lane.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

from ...runtime.tokens import with_tokens
from ...schemas.config import flatten, own_topics, property_text
from ...schemas.config.settings import AnyCase, Settings, Text, TopicName
from ...schemas.events.event import Event
from ...schemas.events.wire import record_parts
from ..base import APPLIED, OptionError, Outcome, Reject, Sink, SinkContext, Unavailable
from ..options import option
from ..routing import TYPE
from .avro import AvroValues
from .topic import Record, Topic

_json = msgspec.json.encode


def _topic(name: str) -> str:
    if name.startswith("__"):
        raise ValueError("topics that start with '__' are Kafka's own; choose another")
    return name


def _with_type(name: Any, check: Callable[[Any], str]) -> Any:
    check(name.replace(TYPE, "type") if isinstance(name, str) else name)
    return name


def _properties(table: Any) -> dict[str, str]:
    found = {key: property_text(value) for key, value in flatten(table)} if isinstance(table, Mapping) else {}
    if not found.get("bootstrap.servers", "").strip():
        raise ValueError('write a table like [kafka] that has "bootstrap.servers"; it inherits nothing')
    return found


class KafkaOptions(Settings):
    topic: Annotated[TopicName, AfterValidator(_topic), WrapValidator(_with_type)] = Field(
        description="The topic, which must exist. `{type}` gives each type its own."
    )
    mode: Annotated[Literal["events", "states"], AnyCase] = Field(
        "events", description="Every event keyed by lane, or current states keyed by record."
    )
    format: Annotated[Literal["json", "avro"], AnyCase] = Field("json", description="How values are written.")
    schema_file: Text | None = Field(None, alias="schema", description="For Avro. Default: the type's.")
    kafka: Annotated[dict[str, str], BeforeValidator(_properties)] | None = Field(
        None, repr=False, description="librdkafka properties for another cluster. Default: Laneway's own."
    )


class KafkaSink(Sink):
    Options = KafkaOptions
    layout = ("topic", "mode")
    places = ("topic",)
    shares = True
    tombstone = "the earlier records in its topic, until retention or compaction removes them"

    def __init__(self, options: KafkaOptions, context: SinkContext) -> None:
        # Also on another cluster, which may be this one under another address.
        if options.topic in own_topics(context.deployment):
            raise OptionError("topic", f"{options.topic} is one of Laneway's own topics; choose another")
        self._states = self.heal = options.mode == "states"
        with option("kafka.oauth_cb"):
            given = with_tokens(options.kafka or context.kafka(), context.folder)
        properties = {"client.id": f"laneway-{context.deployment}", **given}
        self._topic = Topic(options.topic, properties, context)
        self._avro = None
        if options.format == "avro":
            self._avro = AvroValues(options.topic, options.schema_file, context)
        elif options.schema_file:
            raise OptionError("schema", 'only Avro has a schema; add format = "avro"')

    def open(self) -> None:
        self._topic.open()
        if not self._states and "compact" in (self._topic.policy or ()):
            raise Unavailable(
                f"the topic {self._topic.name} is compacted, so it would keep only the last event of each "
                'lane; set its cleanup.policy to delete, or use mode = "states"',
                code="compacted_topic",
            )
        if self._avro:
            self._avro.open()

    def close(self) -> None:
        self._topic.close()

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        records: list[Record]
        if self._states:
            records = [(state_key(e), None if e.deleted else e.payload, e.headers) for e in events]
        else:
            records = [(e.lane, e.payload, e.headers) for e in events]
        going, failed = records, dict[bytes, Outcome]()
        if self._avro:
            going = []
            for (key, _, _), event in zip(records, events, strict=True):
                try:
                    going.append((key, *self._avro.encode(event)))
                except Reject as error:
                    failed[key] = error
        failed |= self._topic.send(going)
        return [failed.get(key, APPLIED) for key, _, _ in records] if failed else [APPLIED] * len(events)

    def advice(self) -> list[str]:
        name, policy = self._topic.name, self._topic.policy
        if policy is None:
            return [
                f"this user may not describe the settings of {name}, so its cleanup.policy was not checked"
            ]
        if self._states and policy != ["compact"]:
            return [
                f"retention removes the states of quiet records from {name}; set cleanup.policy to compact"
            ]
        return []


def state_key(event: Event) -> bytes:
    """Compaction compares these bytes, so their form can never change."""
    kind, tenant, subject = record_parts(event.record)
    return b'{"type":%b,"tenant":%b,"key":%b}' % (_json(kind), _json(tenant), subject.encode())
