"""What each change of the WAL did to its record, byte for byte as `changes.sql` says it."""

from collections.abc import Callable, Mapping, Sequence, Set
from itertools import compress
from operator import ne

import msgspec

from ....schemas.events.event import CHANGE_HEADER, CHANGED_HEADER, MAX_CHANGED_BYTES, OLD_HEADER, WITHHELD
from .layouts import Layout
from .stamps import Change
from .values import Texts

#: An event's headers on that.
History = tuple[tuple[str, bytes], ...]
#: Gives the JSON of a field's values, and the places of those that have none.
Spell = Callable[[str, Texts], tuple[list[bytes], set[int], object]]
_INSERT, _UPDATE, _DELETE = (((CHANGE_HEADER, it),) for it in (b"insert", b"update", b"delete"))
_MAX_PATTERNS = 1000


class Historian:
    def __init__(self, sent: Mapping[str, int], layout: Layout, full: bool, spell: Spell) -> None:
        """`sent` has each field's place in a row. Without the `full` identity, old rows lack their values."""
        self._sent, self._max_bytes, self._full, self._spell = sent, layout.max_bytes, full, spell
        asked = layout.old_values
        self._olds = {it: at for it, at in sent.items() if asked is True or (asked and it in asked)}
        #: By which columns differ. A table's updates have few such patterns.
        self._updates: dict[tuple[bool, ...], History] = {}

    def of_upserts(self, changes: Sequence[Change], moved: Set[int], sizes: Sequence[int]) -> list[History]:
        """`moved` has the versions of those that changed their key. `sizes` are of their payloads."""
        told: list[History] = []
        updates: list[int] = []
        for version, _, _, old, new, _ in changes:
            if version in moved or old is None:
                told.append(_INSERT)
            elif not (self._full and old and new):
                told.append(_UPDATE)
            else:
                differs = tuple(map(ne, old, new))
                updates.append(len(told))
                told.append(self._updates.get(differs) or self._update(differs))
        if self._olds:
            olds = self._old_values([changes[n] for n in updates], [sizes[n] for n in updates], whole=False)
            for n, values in zip(updates, olds, strict=True):
                told[n] += ((OLD_HEADER, values),)
        return told

    def of_deletes(self, changes: Sequence[Change], sizes: Sequence[int]) -> list[History]:
        if not self._olds:
            return [_DELETE] * len(changes)
        olds = self._old_values(changes, sizes, whole=True) if self._full else [WITHHELD] * len(changes)
        return [(*_DELETE, (OLD_HEADER, values)) for values in olds]

    def _update(self, differs: tuple[bool, ...]) -> History:
        changed = msgspec.json.encode([*compress(self._sent, (differs[at] for at in self._sent.values()))])
        if len(self._updates) == _MAX_PATTERNS:
            self._updates.clear()
        told = (*_UPDATE, (CHANGED_HEADER, changed)) if len(changed) <= MAX_CHANGED_BYTES else _UPDATE
        return self._updates.setdefault(differs, told)

    def _old_values(self, changes: Sequence[Change], sizes: Sequence[int], whole: bool) -> list[bytes]:
        rows = [(it[3] or [], it[4] or []) for it in changes]
        members, failed = [list[bytes]() for _ in rows], set[int]()
        for field, at in self._olds.items():
            if places := [n for n, (old, new) in enumerate(rows) if whole or old[at] != new[at]]:
                values, lacking, _ = self._spell(field, [rows[n][0][at] for n in places])
                failed.update(places[n] for n in lacking)
                name = msgspec.json.encode(field) + b":"
                for n, value in zip(places, values, strict=True):
                    members[n].append(name + value)
        texts = (b"{%b}" % b",".join(each) for each in members)
        return [
            WITHHELD if n in failed or size + len(text) > self._max_bytes else text
            for n, (text, size) in enumerate(zip(texts, sizes, strict=True))
        ]
