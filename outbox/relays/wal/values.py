"""Turns the text of a column's values into what `to_json` makes of them. It does no I/O."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

from ....schemas.events.wire import key_text

Texts = Sequence[bytes | None]
NULL = b"null"
INTEGERS = ("int2", "int4", "int8")
NUMBERS = ("numeric", "float4", "float8")
_CONTROLS = bytes(range(1, 32))
_CONTROL = re.compile(rb"[\x01-\x1f]")
_ESCAPES = {bytes([n]): b"\\u%04x" % n for n in _CONTROLS} | {
    b"\b": b"\\b",
    b"\f": b"\\f",
    b"\n": b"\\n",
    b"\r": b"\\r",
    b"\t": b"\\t",
}
_BOOLEANS: dict[bytes | None, bytes] = {b"t": b"true", b"f": b"false"}


def to_json(rule: str, texts: Texts) -> list[bytes]:
    """`rule` is what `json_rule` gave for their type, but not 'server'."""
    return _RULES.get(rule, _strings)(texts)


def needs_hint(rule: str, text: bytes) -> bool:
    """For `json` and `jsonb`, whether `hint_sql` has something to say."""
    return text == NULL or (rule == "json" and (text[0] <= 32 or text[-1] <= 32))


def spell_keys(rule: str, texts: Texts) -> tuple[list[bytes], Texts]:
    """As `key_json` and `key_text` do."""
    values = to_json(rule, texts)
    if rule in INTEGERS or rule not in _RULES:
        return values, texts
    if rule in NUMBERS:
        values = [
            it if it == NULL or it[0] == 34 else key_text(Decimal(it.decode())).encode() for it in values
        ]
    return values, [None if it == NULL else it.strip(b'"') for it in values]


def _strings(texts: Texts) -> list[bytes]:
    """All at once, which is several times faster. No text holds a zero byte."""
    whole = b"\0".join([it or b"" for it in texts]).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    if len(whole.translate(None, _CONTROLS)) < len(whole):
        whole = _CONTROL.sub(lambda found: _ESCAPES[found[0]], whole)
    values = (b'"%b"' % whole.replace(b"\0", b'"\0"')).split(b"\0")
    if None in texts:
        return [NULL if text is None else value for text, value in zip(texts, values, strict=True)]
    return values


def _plain(texts: Texts) -> list[bytes]:
    return [it or NULL for it in texts]


def _numbers(texts: Texts) -> list[bytes]:
    """NaN and the infinities end in a letter."""
    return [NULL if it is None else it if it[-1] <= 57 else b'"%b"' % it for it in texts]


def _booleans(texts: Texts) -> list[bytes]:
    return [_BOOLEANS.get(it, NULL) for it in texts]


def _timestamps(texts: Texts) -> list[bytes]:
    return [b'"%b"' % it.replace(b" ", b"T", 1).replace(b"+00", b"+00:00") if it else NULL for it in texts]


_RULES: dict[str, Callable[[Texts], list[bytes]]] = {
    **dict.fromkeys((*INTEGERS, "json", "jsonb"), _plain),
    **dict.fromkeys(NUMBERS, _numbers),
    **dict.fromkeys(("timestamp", "timestamptz"), _timestamps),
    "bool": _booleans,
}
