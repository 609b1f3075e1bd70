"""A target of laneway.toml for the `Harness`: its shaping, in front of its handler or of a stand-in."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from ..outbox.spool.drafts import Drafter
from ..runtime.errors import suggest
from ..schemas.config.detached import Source, detached, with_sections
from ..schemas.config.settings import TypeSettings
from ..schemas.events.event import Event, Headers, exact_encoder, exact_json
from ..schemas.events.wire import change_headers
from ..sinks.base import APPLIED, STALE, OptionError, Outcome, Sink, SinkContext
from ..sinks.effect import Call, Effect, Intent, Reply
from ..sinks.python.handler import Handler
from ..sinks.python.sink import HandlerSink, PythonOptions
from ..sinks.registry import MissingPackage, sink_class
from ..sinks.shaping.sink import shaped_factory


class Backend(Sink):
    """Notes what is applied. Without a handler, that is everything."""

    ordered, coalesce = True, False

    def __init__(self, handler: HandlerSink | None = None) -> None:
        self.handler, self.received = handler, list[Event]()

    def open(self) -> None:
        if self.handler:
            self.handler.open()

    def close(self) -> None:
        pass

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        outcomes = self.handler.write(events) if self.handler else list(map(self._outcome, events))
        self.received += [it for it, outcome in zip(events, outcomes, strict=True) if outcome is APPLIED]
        return outcomes

    def _outcome(self, event: Event) -> Outcome:
        return APPLIED


class FencedBackend(Backend):
    """For a projection, which never goes back."""

    def __init__(self) -> None:
        super().__init__()
        self._fences: dict[str, int] = {}

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        return [self._fences.get(event.record) for event in events]

    def _outcome(self, event: Event) -> Outcome:
        if event.version <= self._fences.get(event.record, 0):
            return STALE
        self._fences[event.record] = event.version
        return APPLIED


class _Webhook(Effect):
    """Tells the shaping to skip an update that changes none of the target's fields. It is never called."""

    needs_change = True

    def __init__(self) -> None:
        pass

    def call(self, intent: Intent) -> Call | None:
        return None

    async def send(self, call: Call, intent: Intent) -> Reply:
        return Reply()


class Target:
    """Only the database knows a table's key, or the tables of `[capture]`. Here the events tell."""

    def __init__(self, name: str, source: Source) -> None:
        self._config = config = detached(source)
        self._name = config.target_name(name)
        self.settings = config.common(self._name)
        self._keys = {it: kind.key for it, kind in config.all_types.items() if kind.key and self.takes(it)}
        self._rows: dict[str, dict[str, Any]] = {}  # By record.
        self.backend = self._backend()
        self.sink = self._shaped()

    def takes(self, type: str) -> bool:
        patterns = [each.strip().lower() for each in self.settings.types]
        if type in self._config.sources:
            return type.lower() in patterns
        return any(fnmatchcase(type.lower(), pattern) for pattern in patterns)

    def meet(self, event: Event) -> None:
        if event.type not in self._keys and event.key:
            self._keys[event.type] = tuple(event.key)
            self.sink = self._shaped()

    def complete(
        self, type: str, data: Mapping[str, Any], key: Sequence[str] | None, **given: Any
    ) -> tuple[str, Mapping[str, Any], Sequence[str], str, str | None]:
        """The type, data, key, link key and tenant that the source would give such a record."""
        name, kind = self._type(type)
        key = key or kind.key or self._keys.get(name) or ["id"]
        sent = set(kind.listed or data) - set(kind.except_columns or ())
        data = {field: value for field, value in data.items() if field in sent}
        rules = {"key": list(key), "tenant": kind.tenant, "link_key": kind.link_key}
        rules["schema"] = None if kind.table else kind.schema_file
        alone = with_sections(self._config, types={name: rules}, sources={}, targets={}).with_tables({})
        _, entry, _ = Drafter(alone, "harness").draft(name, data, **given)
        return name, data, key, entry.link_key, entry.tenant

    def has_rows(self, type: str) -> bool:
        """Whether its events say what happened."""
        if source := self._config.sources.get(type):
            return source.format == "debezium"
        kind = self._type(type)[1]
        return bool(kind.table and not kind.query)

    def history(self, event: Event, change: str | None, old: Mapping[str, Any] | None) -> Headers:
        """What the source would say, if the row was as it was last sent, or else as `old` has it."""
        row, before = event.data, self._rows.pop(event.record, None)
        if old is not None:
            before = row | exact_json.decode(exact_encoder.encode(old))
        asked = (self._config.sources.get(event.type) or self._type(event.type)[1]).old_values

        def allowed(fields: Iterable[str]) -> dict[str, Any] | None:
            kept = [it for it in fields if asked is True or it in (asked or ())]
            return {it: (before or row).get(it) for it in kept} if asked else None

        if event.deleted:
            return change_headers(change or "delete", None, allowed(before or row))
        self._rows[event.record] = row
        change = change or ("insert" if before is None else "update")
        if change != "update" or before is None:
            return change_headers(change, None, None)
        changed = [field for field, value in row.items() if before.get(field) != value]
        return change_headers(change, changed, allowed(changed))

    def _type(self, written: str) -> tuple[str, TypeSettings]:
        types = self._config.all_types
        for name, kind in types.items():
            if name.lower() == written.lower():
                return name, kind
        if self._config.capture:
            return written, TypeSettings(table=written)
        raise ValueError(f"{self._config.source} has no type '{written}'; {suggest(written, types)}")

    def _backend(self) -> Backend:
        config = self._config
        if self.settings.sink == "python":
            options = config.sink_options(self._name, PythonOptions)
            try:
                function = self._context().function("handler", options.handler)
            except OptionError as error:
                raise config.error(f"targets.{self._name}.handler", error) from None
            handler = Handler(function, options.handler, options.batch, 1)
            return Backend(HandlerSink(handler, self.settings.timeout))
        try:
            kind = sink_class(config, self._name)
        except MissingPackage:  # Only projections have a client of their own.
            return FencedBackend()
        return FencedBackend() if issubclass(kind, Sink) and not kind.shares else Backend()

    def _shaped(self) -> Sink:
        config, types = self._config, self._config.all_types
        columns = {name: types[name].listed for name in self._keys if name in types}
        is_webhook = self.settings.sink == "http" and "webhook" in config.written(self._name)
        kind = _Webhook() if is_webhook else self.backend
        try:
            factory = shaped_factory(
                lambda _: kind, self._context(), self.settings, columns, config.max_event_bytes
            )
        except OptionError as error:
            raise config.error(f"targets.{self._name}.{error.option}", error) from None
        return factory.shaped(self.backend)

    def _context(self) -> SinkContext:
        config, types = self._config, self._config.all_types
        captured = frozenset(name for name in self._keys if name not in types or types[name].table)
        foreign = {name for name, source in config.sources.items() if source.format == "debezium"}
        timeout, folder = self.settings.timeout, config.folder
        return SinkContext(
            config.name,
            self._name,
            self._keys,
            timeout,
            folder,
            captured=captured,
            tabular=captured | foreign,
        )
