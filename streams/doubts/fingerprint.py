"""What a target stores, as a digest for each setting. A setting at its default has none, so that a release
which adds one changes no fingerprint."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ...schemas.config import Config
from ...sinks.effect import Effect
from ...sinks.registry import sink_class

FORMAT = 1
Parts = dict[str, str]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _digests(values: Mapping[str, object]) -> Parts:
    return {name: digest(value) for name, value in values.items() if value is not None}


def common_parts(config: Config, target: str) -> Parts:
    """They need neither the sink's package nor its secrets."""
    settings = config.target(target)
    values: dict[str, object] = {
        "types": sorted(name.lower() for name in settings.types),
        "where": settings.where and settings.where.strip(),
        "transform": settings.transform,
        "fields": settings.fields,
        "revision": None if settings.revision is None else str(settings.revision),
    }
    for name in settings.types:
        kind, prefix = config.all_types[name], f"types.{name.lower()}"
        values[f"{prefix}.table"], values[f"{prefix}.tenant"] = kind.table, kind.tenant
        values[f"{prefix}.key"] = kind.key and sorted(kind.key)
        values[f"{prefix}.columns"] = kind.columns and sorted(kind.columns)
        values[f"{prefix}.query"] = kind.query and [line.strip() for line in kind.query.strip().splitlines()]
    return _digests(values)


def parts_of(config: Config, target: str) -> Parts:
    """Raises `MissingVariable` or `MissingPackage` in a process that could not run the target."""
    kind = sink_class(config, target)
    options: Mapping[str, Any]
    if issubclass(kind, Effect):  # As written, since a variable in a call may be a secret.
        options = config.written(target)
    else:
        checked = config.sink_options(target, kind.Options)
        options = checked.model_dump(include=set(kind.layout), exclude_defaults=True)
    layout = {path: _at(options, path) for path in kind.layout}
    return common_parts(config, target) | _digests(layout | {"sink": kind.__name__})


def _at(table: Any, path: str) -> object:
    """`*` in a path stands for each key of a table."""
    first, _, rest = path.partition(".")
    if not (path and isinstance(table, Mapping)):
        return None if path else table
    if first == "*":
        return {name: _at(value, rest) for name, value in table.items()} or None
    return _at(table.get(first), rest)


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> set[str]:
    return {name for name in {*one, *other} if one.get(name) != other.get(name)}
