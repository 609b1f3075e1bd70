"""Twenty targets that each take one type, beside one target that takes them all."""

import time
from contextlib import closing
from hashlib import shake_128

from benchmarks.cases.copies import require_keys
from benchmarks.cases.shop import KEYS, deployment, settled, wait
from benchmarks.cases.turns import in_turn, ours, ratio
from benchmarks.drain import Backlog
from benchmarks.paths.redis import PAGE
from benchmarks.trial import Result
from benchmarks.worker import cpu_seconds, peak_bytes
from benchmarks.workload import require_equal
from laneway.schemas.events.wire import make_event

EVENTS, WARM_UP = 100_000, 5000
TYPES = [f"kind{n}" for n in range(20)]


def fan_out(servers, scale, repeats=3):
    """Each deployment has one worker, and gets the same events. The types alternate in every partition."""
    count = max(int(EVENTS * scale), 100)
    with (
        deployment(servers, _publish, everything=TYPES) as one,
        deployment(servers, _publish, **{name: [name] for name in TYPES}) as many,
    ):
        pids, found = {shop: shop.start("lanes").process.pid for shop in (one, many)}, {one: [], many: []}
        for shop, pid in pids.items():
            settled(shop)
            _trial(shop, pid, range(min(count, WARM_UP)))
        for repeat in range(repeats):
            first = (repeat + 1) * KEYS * (count // KEYS + 1)
            for shop in in_turn(found, repeat):
                found[shop].append(_trial(shop, pids[shop], range(first, first + count)))
    yield from ours(f"{len(TYPES)} targets that each take one type", found[many])
    yield from ours("one target that takes them all", found[one])
    yield ratio(f"{len(TYPES)} targets to one", found[many], found[one], 0.7)


def _publish(shop):
    shop.document["types"] = {name: {"key": ["id"]} for name in TYPES}


def _type(n):
    return TYPES[n % len(TYPES)]


def _payload(n):
    return b'{"note":"%b"}' % shake_128(b"%d" % n).hexdigest(119).encode()


def _trial(shop, pid, numbers):
    events = (
        make_event(_type(n), {"id": n % KEYS}, n + 1, _payload(n), link_key=f"lane:{n % KEYS}")
        for n in numbers
    )
    with closing(Backlog(shop.config, shop.document["targets"], wait)) as backlog:
        backlog.load(events)
        cpu, started = cpu_seconds(pid), time.perf_counter()
        backlog.release()
        result = Result(len(numbers), time.perf_counter() - started, cpu_seconds(pid) - cpu, peak_bytes(pid))
    _require_stored(shop, numbers[-KEYS:])
    return result


def _require_stored(shop, numbers):
    targets = {type: name for name, target in shop.document["targets"].items() for type in target["types"]}
    for first in range(0, len(numbers), PAGE):
        page = numbers[first : first + PAGE]
        values = shop.redis.mget([f"{shop.name}:{targets[_type(n)]}:{_type(n)}:{n % KEYS}" for n in page])
        require_equal({n: _payload(n) for n in page}, dict(zip(page, values, strict=True)))
    require_keys(shop.redis, f"{shop.name}:", len(numbers))
