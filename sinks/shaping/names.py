"""Holds the names in a target's settings against the fields of its types. No I/O.

A misspelt field is absent from every record. That can be known of a table or a query.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ...runtime.errors import suggest
from ...schemas.config.settings import TargetSettings
from ...schemas.config.where import Where
from ..base import OptionError, SinkContext

#: By type: the fields of its events, or None where they are not known.
Fields = Mapping[str, Collection[str] | None]


def with_fields(context: SinkContext, settings: TargetSettings, columns: Fields) -> SinkContext:
    """The context, with every field that the sink can be given after shaping."""
    if settings.fields:
        return replace(context, fields=frozenset(settings.fields).union(*context.keys.values()))
    return context if settings.transform else replace(context, fields=_of_all(context, columns))


def check_shaping(context: SinkContext, settings: TargetSettings, columns: Fields) -> None:
    """Raises `OptionError` if `where` or `fields` names what the types are known to lack."""
    known = _of_all(context, columns)
    if settings.where:
        where = Where(settings.where)
        for name in sorted(where.fields):
            if known and name not in known:
                raise _unknown("where", name, known)
            for type_name, key in context.keys.items():
                if (own := columns.get(type_name)) and name not in {*own, *key, *where.optional}:
                    raise OptionError(
                        "where",
                        f"the type '{type_name}' has no column '{name}'; write {name}? to take it as null "
                        f"there, or else {suggest(name, own)}",
                    )
    if known and settings.fields and not settings.transform:
        for path in settings.fields.values():
            if known.isdisjoint([path, first := path.partition(".")[0]]):
                raise _unknown("fields", first, known)


def _of_all(context: SinkContext, columns: Fields) -> frozenset[str] | None:
    found = [columns.get(name) or () for name in context.keys]
    return frozenset().union(*found, *context.keys.values()) if found and all(found) else None


def _unknown(option: str, name: str, known: Collection[str]) -> OptionError:
    return OptionError(option, f"'{name}' is not among the types' columns; {suggest(name, known)}")
