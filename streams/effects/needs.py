"""From an event to the other records whose remote ids it needs."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from ...runtime.errors import ConfigError, suggest
from ...schemas.config import Config
from ...schemas.events.event import Event
from ...schemas.events.wire import record_id, record_parts, subject_of
from ...sinks.base import Reject
from ...sinks.effect_options import Need
from ...sinks.registry import is_effect
from .steps import Wanted


class _Reference(NamedTuple):
    name: str
    target: str
    type: str
    fields: Mapping[str, str]
    """For each key field of that type, the payload field that holds it."""
    shares_tenant: bool


def compile_needs(
    config: Config, target: str, needs: Mapping[str, Need], keys: Mapping[str, Sequence[str]]
) -> Callable[[Event], list[Wanted]]:
    """Raises ConfigError. The function raises `Reject`."""
    references = [_reference(config, target, name, need, keys) for name, need in needs.items()]

    def wanted(event: Event) -> list[Wanted]:
        if event.deleted or not references:
            return []
        found, data = [], event.data
        for name, linker, kind, fields, shares_tenant in references:
            for field in fields.values():
                if not isinstance(data.get(field, ...), str | int | Decimal | None):
                    raise Reject(
                        f"needs.{name} reads the field '{field}', which is absent or is not a key's value; "
                        "write null for no reference",
                        code="bad_reference",
                    )
            key = {part: data[field] for part, field in fields.items()}
            if None not in key.values():
                tenant = event.tenant if shares_tenant else None
                found.append(Wanted(name, linker, record_id(kind, tenant, subject_of(key))))
        return found

    return wanted


def label(wanted: Wanted) -> str:
    kind, tenant, subject = record_parts(wanted.record)
    return f"{kind} {subject:.200}{f' of tenant {tenant}' if tenant else ''} in the target {wanted.target}"


def _reference(
    config: Config, target: str, name: str, need: Need, keys: Mapping[str, Sequence[str]]
) -> _Reference:
    def refuse(key: str, problem: object) -> ConfigError:
        return config.error(f"targets.{target}.needs.{name}.{key}", problem)

    names = {each.lower(): each for each in config.target_names}
    if (linker := names.get((need.target or target).lower())) is None:
        raise refuse(
            "target", f"no target '{need.target}'; {suggest(need.target or '', config.target_names)}"
        )
    if not is_effect(config, linker):
        raise refuse("target", f"'{linker}' is no effect, so it keeps no remote ids")
    types = {each.lower(): each for each in config.target(linker).types}
    if need.type is None and len(types) > 1:
        raise refuse("type", f"is required, as '{linker}' has several; {suggest('', types.values())}")
    if (kind := types.get((need.type or next(iter(types))).lower())) is None:
        raise refuse("type", f"'{linker}' does not receive it; {suggest(need.type or '', types.values())}")
    key = sorted(keys[kind])
    if len(need.key) != len(key):
        raise refuse("key", f"name one payload field for each key field of '{kind}', in this order: {key}")
    # A captured table without a tenant column is shared by all tenants. A publisher may give any type one.
    settings = config.all_types[kind]
    shares_tenant = settings.tenant is not None or settings.table is None
    return _Reference(name, linker, kind, dict(zip(key, need.key, strict=True)), shares_tenant)
