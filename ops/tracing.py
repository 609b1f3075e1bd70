"""An OpenTelemetry span for each write of an event that carries a `traceparent`."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..runtime.errors import describe
from ..schemas.config import Config
from ..sinks.base import Failure
from ..streams.rules.observers import Observer, Wrote, word_for

_extract = TraceContextTextMapPropagator().extract


class Tracer(Observer):
    """The standard OTEL_ variables configure it. No span has a key, a payload or an error's message."""

    def __init__(self, config: Config) -> None:
        resource = Resource.create({"service.name": f"laneway-{config.name}"})
        self._provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._config, self._tracer = config, self._provider.get_tracer("laneway")

    def wrote(self, write: Wrote) -> None:
        for event, outcome in zip(write.events, write.outcomes, strict=False):
            if not (header := event.header("traceparent")) or not (word := word_for(outcome)):
                continue
            parent = _extract({"traceparent": header, "tracestate": event.header("tracestate") or ""})
            if not get_current_span(parent).get_span_context().is_valid:
                continue
            attributes: dict[str, str | int] = {
                "messaging.system": "kafka",
                "messaging.operation.type": "process",
                "messaging.consumer.group.name": self._config.group(write.target),
                "messaging.destination.partition.id": str(event.partition),
                "messaging.kafka.offset": event.offset,
                "messaging.batch.message_count": len(write.events),
                "laneway.target": write.target,
                "laneway.type": event.type,
                "laneway.version": event.version,
                "laneway.outcome": word,
            }
            span = self._tracer.start_span(
                f"process {write.target}", parent, SpanKind.CONSUMER, attributes, start_time=write.began_ns
            )
            if isinstance(outcome, Failure):
                span.set_attribute("error.type", describe(outcome.code)[:64])
                span.set_status(StatusCode.ERROR)
            span.end(write.began_ns + int(write.seconds * 1e9))

    def close(self) -> None:
        self._provider.shutdown()
