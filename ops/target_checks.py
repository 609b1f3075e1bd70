"""Holds each target against the fields that its types have in the source."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

from ..outbox.capture.fields import planned_fields, planned_keys, type_fields
from ..outbox.capture.install import type_keys
from ..outbox.capture.plans import plan_type
from ..outbox.capture.registry import stored
from ..runtime.errors import ConfigError, LanewayError, MissingVariable, nearest
from ..runtime.postgres import connect
from ..schemas.config import Config
from ..sinks.managing import Managing
from ..sinks.reading import Readable
from ..sinks.registry import check_names, effect_options, is_effect, target_factory
from ..sinks.routing import router_of
from ..streams.effects.needs import compile_needs
from ..streams.effects.results import deliveries
from ..streams.origins.sinks import sinks_of

#: What a sink's client is given.
SINK_SECONDS = 5.0


@dataclass
class Types:
    """What could be learnt of each type. One that is broken hides no other."""

    keys: dict[str, tuple[str, ...]]
    sent: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The fields that its events have now."""
    planned: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Those that they would have after `init`."""

    @classmethod
    def declared(cls, config: Config) -> "Types":
        return cls({name: each.key for name, each in config.all_types.items() if each.key})

    @classmethod
    def read(cls, config: Config) -> "Types":
        found = cls.declared(config)
        if names := [name for name, each in config.types.items() if each.table]:
            with connect(config.source_dsn, "check") as connection:
                kinds = stored(connection, config)
                for name in names:
                    if before := kinds.get(name.lower()):
                        found.keys.setdefault(name, tuple(before.key))
                        found.sent[name] = tuple(before.columns or ())
                    with suppress(ConfigError):
                        plan = plan_type(connection, config, name, before, secrets_too=True)
                        found.keys.setdefault(name, tuple(plan.kind.key))
                        found.planned[name] = tuple(plan.kind.fields)
                        found.sent[name] = tuple(plan.sent if before else plan.kind.fields)
        return found

    def cover(self, config: Config, target: str) -> bool:
        """Whether the target's sink can be built, which takes the key fields of its types."""
        with suppress(MissingVariable):  # Its probe reports that.
            return self.keys.keys() >= set(config.target(target).types)
        return True


def examine_targets(config: Config) -> None:
    """Raise a ConfigError if a target names a field that its types would lack after `init`."""
    keys, fields = planned_keys(config), planned_fields(config)
    for target in config.target_names:
        check_names(config, target, keys, fields)


def verify_targets(config: Config, targets: Iterable[str]) -> None:
    """The same, for the types as they are installed."""
    keys, fields = type_keys(config), type_fields(config)
    for target in targets:
        check_names(config, target, keys, fields)


def check_target(config: Config, target: str, types: Types) -> list[str]:
    """Raises what would stop it, and returns warnings."""
    timeout = min(config.target(target).timeout, SINK_SECONDS)
    check_names(config, target, types.keys, types.planned)
    try:
        fields = check_names(config, target, types.keys, types.sent)
    except ConfigError as error:
        raise LanewayError(f"a field waits for `laneway init`; until then, {error}") from None
    if is_effect(config, target):
        with suppress(KeyError):  # It needs a type that is broken, which the source's probe reports.
            compile_needs(config, target, effect_options(config, target).needs, types.keys)
        deliveries(config, target)
        target_factory(config, target, types.keys, timeout)
        return []  # No request is harmless enough to be sent only as a test.
    with closing(sinks_of(config, target, timeout, types.keys)()) as sink:
        router, identity = router_of(sink), _identity(config, target, types)
        if isinstance(router, Managing):  # Opening would change its destinations, and this only reads.
            changes = router.changes()
            advice = [it.obstacle.problem for it in changes.values() if it.obstacle]
            if behind := [type for type, it in changes.items() if it.statements]:
                advice.append(
                    f"`laneway init` or a worker will set up the destinations of {', '.join(behind)}"
                )
            if advice or len(changes) < len(router.parts):
                return advice
        sink.open()
        advice, picks = sink.advice(), config.target(target).fields
        for type, part in (router.parts if router else {"": sink}).items():
            if fields and isinstance(part, Readable):
                own = fields if picks or not type else frozenset(types.sent[type])
                advice += [f"{type}: " * bool(type) + it for it in _mismatches(part, own, identity)]
        return advice


def _identity(config: Config, target: str, types: Types) -> set[str]:
    """The key fields and the tenant's, by their old and new names. A sink stores those by itself."""
    settings = config.target(target)
    own = {each for name in settings.types for each in types.keys[name]}
    own.update(filter(None, (config.all_types[name].tenant for name in settings.types)))
    return own | {new for new, old in (settings.fields or {}).items() if old in own}


def _mismatches(sink: Readable, fields: frozenset[str], identity: set[str]) -> Iterator[str]:
    if (columns := sink.columns()) is None:
        return
    homeless, lost = sorted(fields - columns.present - identity), sorted(columns.fed - fields)
    for column in lost:
        heir = homeless[0] if len(homeless) == len(lost) == 1 else nearest(column, homeless)
        rename = f"if that is now '{heir}', rename the column to it; otherwise " if heir else ""
        problem = f"the column '{column}' has lost its field, and gets no new values"
        yield f"{problem}; {rename}{sink.release(column)}"
    if homeless:
        names = ", ".join(f"'{name}'" for name in homeless)
        yield (
            f"there is no column for the field{'s' * (len(homeless) > 1)} {names}; add a column for each, or "
            "list the fields that you want in the target's `fields`"
        )
