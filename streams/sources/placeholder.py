"""Recognises what Debezium writes for an unchanged large value. Its form follows the column's type."""

import base64
import hashlib
import uuid
from typing import Any

import msgspec


class Placeholder:
    def __init__(self, setting: str) -> None:
        """`setting` is the connector's `unavailable.value.placeholder`."""
        raw = bytes.fromhex(setting[4:]) if setting.startswith("hex:") else setting.encode()
        text = raw.decode(errors="replace")
        self._map = {text: text}
        self._numbers = [byte - 256 * (byte > 127) for byte in raw]
        self._texts = {
            text,
            raw.hex(),
            base64.b64encode(raw).decode(),
            base64.urlsafe_b64encode(raw).decode(),
            msgspec.json.encode(self._map).decode(),  # hstore
        }
        name = uuid.UUID(bytes=hashlib.md5(raw, usedforsecurity=False).digest(), version=3)
        self._elements = self._texts | {str(name)}

    def __call__(self, value: Any) -> bool:
        if type(value) is str:
            return value in self._texts
        if type(value) is list:
            if len(value) == 1 and type(value[0]) is str and value[0] in self._elements:
                return True
            return len(value) == len(self._numbers) and (value == self._numbers or self._in_decimals(value))
        return type(value) is dict and value == self._map

    def _in_decimals(self, value: list[Any]) -> bool:
        """One decimal for each byte, at a scale that only the schema knows."""
        try:
            texts = [each["value"] if type(each) is dict else each for each in value]
            found = [int.from_bytes(base64.b64decode(text, validate=True), signed=True) for text in texts]
        except (ValueError, TypeError, KeyError):
            return False
        factor = max(1, sum(map(abs, found)) // max(1, sum(map(abs, self._numbers))))
        return found == [number * factor for number in self._numbers]
