"""What the checker is given, and what it gives back."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

EXAMPLES = 3


class Event(NamedTuple):
    """A change that a writer committed."""

    token: int
    """Unique, and part of the payload."""
    type: str
    record: int
    lane: str
    deleted: bool
    poison: int
    committing_at: int
    """The writer's clock just before COMMIT, under a lock that makes this the commit order of its lanes."""
    step: int
    """Which statement of its transaction wrote it, or which call of `publish`."""
    ceiling: int | None
    """The last version of its statement. Only an event whose payload has no token needs it to be found."""


class Message(NamedTuple):
    """A record of the events topic."""

    partition: int
    offset: int
    lane: str
    record: int
    version: int
    deleted: bool
    token: int | None


class Row(NamedTuple):
    customer: int
    token: int
    poison: int
    body: str


class Write(NamedTuple):
    """A change in a backend. Those that share a position happened at once."""

    position: int
    record: int
    token: int | None
    """None for a delete."""


class Sample(NamedTuple):
    """Read in the order of its fields, which is the order in which an event passes through them."""

    offsets: Mapping[int, int]
    parked: Collection[int]
    """Versions."""
    position: int


class Letter(NamedTuple):
    id: int
    version: int
    status: str
    in_doubt: bool = False
    """Its call got no clear answer, which can happen to any event of an effect."""


class Call(NamedTuple):
    """A call that took effect in an API."""

    action: str
    record: int
    token: int | None
    remote_id: str


class Turn(NamedTuple):
    """A worker claimed a partition in the ledger, or else parked a lane in it."""

    partition: int
    worker: str
    claimed: bool


@dataclass
class Target:
    name: str
    heal: bool
    types: Collection[str]
    poisons: Collection[int]
    """The kinds of poison that it may fail on."""
    history: Sequence[Write] = ()
    rows: Mapping[int, Row] = field(default_factory=dict)
    samples: Sequence[Sample] = ()
    letters: Sequence[Letter] = ()
    discards: Mapping[int, int] = field(default_factory=dict)
    """The dead letters that the operator asked to discard, each with the history's position at the time."""
    dlq: Mapping[int, int] = field(default_factory=dict)
    """The DLQ topic: a version for each dead letter's id."""
    calls: Sequence[Call] | None = None
    links: Mapping[int, str] = field(default_factory=dict)
    """Of an effect: what the API did, and the remote ids that the ledger ends with."""
    turns: Sequence[Turn] = ()
    parked: Collection[int] = ()
    """The versions that are still in the ledger at the end."""
    copies: Mapping[int, int] = field(default_factory=dict)
    """The rows that a backfill put into the ledger: a record for each version."""
    early: Mapping[int, int | None] = field(default_factory=dict)
    """Those that got their version from the WAL relay before they were read, each with its token."""


@dataclass
class Evidence:
    events: Sequence[Event]
    topic: Sequence[Message]
    source: Mapping[int, Row]
    targets: Sequence[Target]


@dataclass
class Verdict:
    violations: Counter = field(default_factory=Counter)
    examples: defaultdict = field(default_factory=lambda: defaultdict(list))
    figures: Counter = field(default_factory=Counter)

    def fail(self, kind, detail):
        self.violations[kind] += 1
        if len(self.examples[kind]) < EXAMPLES:
            self.examples[kind].append(detail)
