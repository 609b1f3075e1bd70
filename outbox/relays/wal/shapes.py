"""Makes a type's events of its table's changes, byte for byte as `rows.sql` and `payloads.sql` do.

It works on a column of a whole batch at a time.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import msgspec

from ....schemas.events.wire import EXACT, MAX_SUBJECT_BYTES
from .history import Historian, History
from .layouts import Layout, Places
from .pgoutput import MISSING, Relation, Row
from .stamps import Change
from .values import NULL, Texts, needs_hint, spell_keys, to_json

MAX_LANE_BYTES = 1024
#: Given a type and texts, the JSON and the hint of each from the server, or None for one that it refuses.
Ask = Callable[[int, list[bytes]], Sequence[tuple[bytes, bytes | None] | None]]
#: The version, the change, whether it is a delete, subject, tenant, lane, payload, metadata, the size if
#: that is too large, and what happened.
Made = tuple[int, Change, bool, bytes, bytes | None, bytes, bytes, bytes | None, int | None, History]


class _Names(NamedTuple):
    subjects: list[bytes]
    tenants: Texts
    own_lanes: list[bytes]
    lanes: list[bytes]


class Shape:
    def __init__(
        self, layout: Layout, nth: int, relation: Relation, places: Places, rules: Mapping[int, str], ask: Ask
    ) -> None:
        """It is the `nth` type of its table. `rules` is by type, and lacks those that are gone."""
        self.kind = kind = layout.kind
        self._layout, self._step, self._ask, self._sent = layout, 2 * nth, ask, places.sent
        self._types = [it.type for it in relation.attributes]
        self._rules = [rules.get(type, "server") for type in self._types]
        lost = kind.key if kind.tenant and kind.tenant not in places.named else ()  # As in `column_of`.
        self._named = {field: at for field, at in places.named.items() if field not in lost}
        identity = [self._named[field] for field in kind.identity if field in self._named]
        self._identity = itemgetter(*identity or [0])
        self._deletes = all(relation.attributes[at].in_old for at in identity)
        self._subject, self._payload = _object(kind.key), _object(list(self._sent))
        self._historian = Historian(self._sent, layout, relation.full, self._spell)
        #: Why the events that it has made may not add up to the rows.
        self.flaw: str | None = None
        self._lasting = None
        if not relation.full:
            self._lasting = "its table was without the full replica identity for a while"
        elif not places.sure:
            self._lasting = "its columns were changed again before the relay had read what came between"
        elif any(self._rules[self._named[it]] in ("server", "json", "jsonb") for it in self._naming()):
            self._lasting, self._named = "a column that names its records had a type that cannot do so", {}

    def events(self, changes: Sequence[Change]) -> list[Made]:
        """The upserts, and then the deletes."""
        self.flaw, identity, step, made = self._lasting, self._identity, self._step, list[Made]()
        kept = [it for it in changes if it[4]]
        gone = [it for it in changes if it[3] and not (it[4] and identity(it[3]) == identity(it[4]))]
        names = (
            self._names(columns := _columns([it[4] or [] for it in kept])) if kept else _Names([], [], [], [])
        )
        left: list[tuple[Change, bytes, bytes | None, bytes]] = []
        if gone and self._deletes:
            stayed = {it[0]: lane for it, lane in zip(kept, names.own_lanes, strict=True)}
            former = zip(gone, *self._names(_columns([it[3] or [] for it in gone])), strict=True)
            left = [
                (it, subject, tenant, lane)
                for it, subject, tenant, own, lane in former
                if stayed.get(it[0]) != own
            ]
        if kept:
            payloads, hints = self._payloads(columns)
            sizes = list(map(len, payloads))
            for n, metadata in hints.items():
                sizes[n] += len(metadata) + 1
            told = self._historian.of_upserts(kept, {it[0][0] for it in left}, sizes)
            made = [
                (it[0] + step + 2, it, False, subject, tenant, lane, payload, None, None, what)
                for it, subject, tenant, lane, payload, what in zip(
                    kept, names.subjects, names.tenants, names.lanes, payloads, told, strict=True
                )
            ]
            for n, metadata in hints.items():
                made[n] = (*made[n][:7], metadata, None, told[n])
        if left:
            told = self._historian.of_deletes([it[0] for it in left], [len(it[1]) for it in left])
            made += [
                (
                    it[0] + step + (1 if it[4] else 2),
                    it,
                    True,
                    subject,
                    tenant,
                    lane,
                    subject,
                    None,
                    None,
                    what,
                )
                for (it, subject, tenant, lane), what in zip(left, told, strict=True)
            ]
        least = min(self._layout.max_bytes, MAX_SUBJECT_BYTES)
        return [it if len(it[6]) <= least and it[6] and not it[7] else self._bounded(it) for it in made]

    def _naming(self) -> list[str]:
        return [it for it in (*self.kind.identity, *(self.kind.link_fields or ())) if it in self._named]

    def _bounded(self, made: Made) -> Made:
        version, change, deleted, subject, tenant, lane, payload, metadata, _, what = made
        size = len(payload) + (len(metadata) + 1 if metadata else 0)
        head = version, change, deleted, subject * (len(subject) <= MAX_SUBJECT_BYTES), tenant, lane
        if size > self._layout.max_bytes:
            return (*head, b"", None, size, what)
        return (*head, payload, metadata, None, what)

    def _names(self, columns: Sequence[Texts]) -> _Names:
        kind, count = self.kind, len(columns[0])
        spelt = {
            field: spell_keys(self._rules[at := self._named[field]], columns[at]) for field in self._naming()
        }
        nothing = [NULL] * count, [None] * count
        keys = [spelt.get(field, nothing) for field in kind.key]
        subjects = [self._subject % each for each in zip(*[values for values, _ in keys], strict=True)]
        name = kind.name.encode()
        if len(keys) == 1:
            own = [name if text is None else b"%b:%b" % (name, text) for text in keys[0][1]]
        else:
            parts = zip(*[texts for _, texts in keys], strict=True)
            own = [name if None in it else b":".join([name, *map(_escaped, it)]) for it in parts]
        tenants: Texts = [None] * count
        if kind.tenant:
            tenants = spelt.get(kind.tenant, nothing)[1]
            own = [
                b"%b/%b" % (_escaped(it), lane) if it else lane for it, lane in zip(tenants, own, strict=True)
            ]
            tenants = [(it if len(it) <= 256 else _left(it, 256)) if it else None for it in tenants]
        lanes = own = _shortened(own)
        if kind.link_literals is not None and all(field in spelt for field in kind.link_fields or ()):
            template = "%b".join(it.replace("%", "%%") for it in kind.link_literals).encode()
            fields = [spelt[field][1] for field in kind.link_fields or ()]
            values = zip(*fields, strict=True) if fields else [()] * count
            lanes = _shortened(
                [(None not in it and template % it) or lane for it, lane in zip(values, own, strict=True)]
            )
        return _Names(subjects, tenants, own, lanes)

    def _spell(self, field: str, texts: Texts) -> tuple[list[bytes], set[int], dict[int, bytes]]:
        """The JSON of a field's values, the places of those that have none, and the hints."""
        at, failed, hints = self._sent[field], set[int](), dict[int, bytes]()
        rule = self._rules[at]
        if MISSING in texts:
            failed |= {n for n, text in enumerate(texts) if text == MISSING}
            texts = [None if text == MISSING else text for text in texts]
        if rule == "money" and self._layout.money_digits != 2 and field not in self.kind.identity:
            rule = "server"
        values = to_json("json" if rule == "server" else rule, texts)
        if rule in ("server", "json", "jsonb"):
            hard = {n: it for n, it in enumerate(texts) if it and (rule == "server" or needs_hint(rule, it))}
            hard |= {n: b"" for n, it in enumerate(texts) if it == b""}
            answers = self._ask(self._types[at], list(hard.values())) if hard else ()
            for n, answer in zip(hard, answers, strict=True):
                values[n], hint = answer or (b"", None)
                if answer is None:
                    failed.add(n)
                elif hint:
                    hints[n] = hint
        return values, failed, hints

    def _payloads(self, columns: Sequence[Texts]) -> tuple[list[bytes], dict[int, bytes]]:
        """With the metadata of the rows that have hints. A payload that cannot be made is empty."""
        encoded, failed, hints = [], set[int](), dict[int, list[bytes]]()
        for field, at in self._sent.items():
            values, lacking, hinted = self._spell(field, columns[at])
            encoded.append(values)
            failed |= lacking
            for n, hint in hinted.items():
                hints.setdefault(n, []).append(msgspec.json.encode(field) + b":" + hint)
        template = self._payload
        payloads = [template % row for row in zip(*encoded, strict=True)] or [template] * len(columns[0])
        for n in failed:
            payloads[n], self.flaw = (
                b"",
                self.flaw or "the WAL had a value that could not be turned into JSON",
            )
        exact = b'{"%b":{%%b}}' % EXACT.encode()
        return payloads, {n: exact % b",".join(each) for n, each in hints.items() if n not in failed}


def _columns(rows: Sequence[Row]) -> list[Texts]:
    return list(zip(*rows, strict=True))


def _object(fields: Sequence[str]) -> bytes:
    return b"{%b}" % b",".join(msgspec.json.encode(it).replace(b"%", b"%%") + b":%b" for it in fields)


def _escaped(part: bytes) -> bytes:
    return part.replace(b"%", b"%25").replace(b":", b"%3A").replace(b"/", b"%2F")


def _left(text: bytes, characters: int) -> bytes:
    return text.decode(errors="replace")[:characters].encode()


def _shortened(lanes: list[bytes]) -> list[bytes]:
    if max(map(len, lanes)) <= MAX_LANE_BYTES:
        return lanes
    return [
        it if len(it) <= MAX_LANE_BYTES else _left(it, 200) + b"#" + hashlib.sha256(it).hexdigest().encode()
        for it in lanes
    ]
