"""What the names in a call's templates stand for, and how their values become text and bodies."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from typing import Any

from ...runtime.errors import suggest
from ...schemas.events.event import exact_encoder
from ...schemas.template import Template
from ..base import Reject
from ..effect import Intent

ABSENT: Any = object()
#: Makes part of a request from an intent and its parsed payload.
Render = Callable[[Intent, dict[str, Any]], Any]
_OWN = ("remote_id", "tenant", "type", "payload", "needs")
_OF_EVENT = ("event.id", "event.time", "event.version", "event.deleted", "event.change", "event.changed")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def dig(value: Any, path: Sequence[str]) -> Any:
    """What is at a path of names and list indexes. Everything inside a null is null."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif value is not None:
            return ABSENT
    return value


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        return format(value, "f")
    return exact_encoder.encode(value).decode().strip('"')


class Slot:
    """One `{name}`. It may end in `:text` or `:number`, and then in `?`."""

    def __init__(self, written: str) -> None:
        self.optional = written.endswith("?")
        self.name, _, self.cast = written.removesuffix("?").partition(":")
        if self.cast not in ("", "text", "number"):
            raise ValueError('after a name and ":" comes text or number. Write a JSON body as a TOML table')
        self.root, *self.path = self.name.split(".")
        if (
            self.root not in _OWN
            and self.name not in _OF_EVENT
            and not f"{self.name}.".startswith("event.old.")
        ):
            self.root, self.path = "", [self.root, *self.path]

    def find(self, intent: Intent, data: dict[str, Any]) -> Any:
        match self.root:
            case "remote_id":
                return intent.remote_id
            case "needs":
                return intent.needs.get(".".join(self.path))
            case "event":
                value = dig(getattr(intent.event, self.path[0]), self.path[1:])
                return None if value is ABSENT else list(value) if isinstance(value, tuple) else value
            case "tenant":
                return intent.event.tenant
            case "type":
                return intent.event.type
        value = dig(data, self.path)
        if value is ABSENT:  # A column's own name may hold a dot, and a payload need not repeat its key.
            whole = ".".join(self.path)
            return data.get(whole, intent.event.key.get(whole, ABSENT))
        return value

    def value(self, intent: Intent, data: dict[str, Any]) -> Any:
        value = self.find(intent, data)
        if value is ABSENT and not self.optional:
            known = suggest(self.path[0], data) if self.path[0] not in data else "look at its nested names"
            raise Reject(f"the payload has no field '{self.name}'; {known}", code="missing_field")
        if value is None or value is ABSENT:
            return ABSENT if self.optional else None
        if self.cast == "number" and type(value) not in (int, Decimal):
            if not (isinstance(value, str) and _NUMBER.fullmatch(value)):
                raise Reject(f"{{{self.name}}} is not a number", code="bad_value")
            return Decimal(value)
        return as_text(value) if self.cast == "text" else value

    def text(self, intent: Intent, data: dict[str, Any]) -> str:
        value = self.value(intent, data)
        if value is None:
            problem = f"{{{self.name}}} is null; write {{{self.name}?}} if it may be left out"
            raise Reject(problem, code="missing_field")
        return "" if value is ABSENT else as_text(value)


class Scope:
    """Compiles the templates of one call, refuses the names that cannot work, and lists the others."""

    def __init__(self, needs: Collection[str], fields: Collection[str] | None, linked: bool) -> None:
        self._needs, self._fields, self._linked = needs, fields, linked
        self.slots: list[Slot] = []

    def slot(self, written: str) -> Slot:
        slot = Slot(written)
        if slot.root == "needs" and (need := ".".join(slot.path)) not in self._needs:
            raise ValueError(f"'{need}' is not among the target's needs; {suggest(need, self._needs)}")
        if slot.root == "remote_id" and not self._linked:
            raise ValueError("there is no {remote_id} when this call is made; use the record's own fields")
        if slot.root in ("remote_id", "tenant", "type") and slot.path:
            raise ValueError(f"{{{slot.root}}} has no parts; for a field, write {{payload.{slot.name}}}")
        if slot.root in ("", "payload") and slot.path:
            first, fields = slot.path[0], self._fields
            if fields is not None and first not in fields and ".".join(slot.path) not in fields:
                raise ValueError(
                    f"'{first}' is not a field of the payload; {suggest(first, [*fields, *_OWN[:4]])}"
                )
            plain = re.sub(r"[^a-z]", "", first.lower())
            if (
                fields is None
                and not slot.root
                and (plain == "remoteid" or (plain == "need" and slot.path[1:]))
            ):
                raise ValueError(
                    f"{{{slot.name}}}: {suggest(first, _OWN)} A field is {{payload.{slot.name}}}"
                )
        self.slots.append(slot)
        return slot

    def text(self, template: Template, escape: Callable[[str], str] = str) -> Render:
        first = template.literals[0]
        rest = list(zip(map(self.slot, template.fields), template.literals[1:], strict=True))

        def render(intent: Intent, data: dict[str, Any]) -> str:
            text = first
            for slot, literal in rest:
                text += escape(slot.text(intent, data)) + literal
            return text

        return render

    def structure(self, shape: Any) -> Render:
        """Text that is one name and nothing else gives that value, with its type."""
        if isinstance(shape, dict):
            members = [(key, self.structure(each)) for key, each in shape.items()]
            return lambda i, data: {k: v for k, render in members if (v := render(i, data)) is not ABSENT}
        if isinstance(shape, list):
            items = [self.structure(each) for each in shape]
            return lambda i, data: [v for render in items if (v := render(i, data)) is not ABSENT]
        if not isinstance(shape, str):
            return lambda i, data: shape
        template = Template(shape)
        return self.slot(template.fields[0]).value if template.literals == ["", ""] else self.text(template)


def form_fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Nested values are named with brackets, as in `address[city]` and `tags[0]`."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from form_fields(each, f"{name}[{key}]" if name else str(key))
    else:
        yield name, "" if value is None else as_text(value)
