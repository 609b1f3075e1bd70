"""Reads version 1 of pgoutput's protocol. Values stay the text that Postgres sent."""

import struct
from typing import NamedTuple

#: Where a message's letter is, after the header of the replication protocol.
START = 25
#: Stands for a large value that an update left alone, if the old row does not have it. No UTF-8 is spelt so.
MISSING = b"\xff"
#: From 1970 to 2000, from which Postgres counts microseconds.
EPOCH = 946_684_800_000_000
BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE = b"BCRIUD"
_TEXT, _NULL, _NEW = b"tnN"
_length = struct.Struct("!i").unpack_from
_begin = struct.Struct("!qI").unpack_from
_end = struct.Struct("!q").unpack_from
_pair = struct.Struct("!Ii").unpack_from

Row = list[bytes | None]


class Attribute(NamedTuple):
    name: str
    type: int
    in_old: bool
    """Whether old rows have it."""


class Relation(NamedTuple):
    """A table as it was for the changes that follow. Generated and dropped columns are not among these."""

    oid: int
    schema: str
    name: str
    full: bool
    attributes: list[Attribute]


def read_begin(message: bytes) -> tuple[int, int]:
    """The time of its commit, in microseconds, and its id without the epoch."""
    time, xid = _begin(message, START + 9)
    return time + EPOCH, xid


def read_commit(message: bytes) -> int:
    """Where the transaction ends in the WAL."""
    return int(_end(message, START + 10)[0])


def read_relation(message: bytes) -> Relation:
    schema, name, rest = message[START + 5 :].split(b"\0", 2)
    attributes, at = [], 3
    for _ in range(int.from_bytes(rest[1:3])):
        end = rest.index(b"\0", at + 1)
        attributes.append(Attribute(rest[at + 1 : end].decode(), _pair(rest, end + 1)[0], bool(rest[at] & 1)))
        at = end + 9
    oid = int.from_bytes(message[START + 1 : START + 5])
    return Relation(oid, schema.decode(), name.decode(), rest[:1] == b"f", attributes)


def read_change(message: bytes, width: range) -> tuple[Row | None, Row | None]:
    """The old row and the new. A large value that the new one leaves out is taken from the old."""
    old: Row | None = None
    at = START + 5
    while True:
        is_new = message[at] == _NEW
        row: Row = []
        add = row.append
        at += 3
        for n in width:
            kind = message[at]
            if kind == _TEXT:
                start = at + 5
                at = start + _length(message, at + 1)[0]
                add(message[start:at])
            else:
                at += 1
                add(None if kind == _NULL else (old and old[n]) or MISSING)
        if is_new:
            return old, row
        if at == len(message):
            return row, None
        old = row
