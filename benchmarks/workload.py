"""Seeded orders, and the state that a target must end up in."""

import math
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from random import Random
from string import ascii_lowercase
from types import ModuleType

import msgspec

from laneway.runtime.errors import LanewayError
from laneway.schemas.events.event import Event
from laneway.schemas.events.wire import make_event

PARTITIONS = 12
EVENTS = 150_000
MIN_BYTES, BYTES = 220, 250
MAX_WARM_UP = 10_000
#: How many events each key gets.
KEYS = {"repeated": 3, "distinct": 1}
MoreFields = Callable[[Random], Mapping[str, object]]
_STATUSES = ("placed", "paid", "packed", "shipped", "delivered")
_NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


class Workload:
    def __init__(self, events: int, keys: str, size: int, more_fields: MoreFields | None = None) -> None:
        self.events = events
        #: It divides `events`, so a contender that writes in lumps of this size never waits on a timer.
        self.warm_up = math.gcd(events, MAX_WARM_UP)
        random = Random(0)
        words = ["".join(random.choices(ascii_lowercase, k=random.randint(3, 10))) for _ in range(20_000)]
        count = math.ceil(events / KEYS[keys])
        ids = [1 + n % count for n in range(events)]
        random.shuffle(ids)
        ids[:0] = range(count + 1, count + 1 + self.warm_up)
        self.final: dict[int, bytes] = {}
        self._events: list[Event] = []  # Made once: that takes longer than a trial.
        shared: dict[tuple, tuple] = {}  # Most headers are the same in every event.
        for version, id in enumerate(ids, 1):
            self.final[id] = payload = _order(random, words, id, size, more_fields)
            event = make_event("order", {"id": id}, version, payload, link_key=f"order:{id}")
            shared = shared or {header: header for header in event.headers}
            event.headers[:] = map(shared.get, event.headers, event.headers)
            self._events.append(event)

    def warming(self) -> list[Event]:
        return self._events[: self.warm_up]

    def warm_ups(self, contender: ModuleType) -> int:
        """How often it is given those. A JVM compiles as it runs, so it gets as many as are timed."""
        return self.events // self.warm_up if getattr(contender, "JVM", False) else 1

    def timed(self) -> list[Event]:
        return self._events[self.warm_up :]


def require_equal(expected: Mapping[int, object], found: Mapping[int, object]) -> None:
    if wrong := sorted(id for id in expected.keys() | found.keys() if expected.get(id) != found.get(id)):
        raise LanewayError(
            f"{len(wrong)} records are wrong. Order {wrong[0]} is {found.get(wrong[0])!r} "
            f"instead of {expected.get(wrong[0])!r}"
        )


def _order(random: Random, words: list[str], id: int, size: int, more_fields: MoreFields | None) -> bytes:
    order = {
        "id": id,
        "customer_id": random.randrange(1, 10**6),
        "status": random.choice(_STATUSES),
        "total": random.randrange(100, 10**5) / 100,
        "placed_at": _NEW_YEAR + timedelta(seconds=random.randrange(365 * 86_400)),
        "reference": uuid.UUID(int=random.getrandbits(128), version=4),
        "email": f"{random.choice(words)}@example.com",
        "note": "",
    }
    room = size - len(msgspec.json.encode(order))
    order["note"] = " ".join(random.choices(words, k=room // 4 + 1))[:room]
    return msgspec.json.encode({**order, **more_fields(random)} if more_fields else order)
