"""The Python sink, one write at a time."""

import asyncio
import threading
import time
from collections import Counter, defaultdict

import pytest

from laneway.runtime.errors import ConfigError
from laneway.sinks import APPLIED, NOT_ATTEMPTED, Reject, Retry, Unavailable, Uncertain
from laneway.sinks.python import handler
from laneway.sinks.python.sink import HandlerSink
from laneway.testing.contract import put
from tests.support.waiting import until


def sink_of(function, batch=0, concurrency=16, timeout=60):
    return HandlerSink(handler.Handler(function, f"{__name__}:it", batch, concurrency), timeout)


def lanes(count, depth=1):
    return [put(n, n + 1, link_key=str(n % count)) for n in range(count * depth)]


def codes(outcomes):
    return [getattr(each, "code", each) for each in outcomes]


@pytest.mark.parametrize("kind", ["sync", "async", "decorated"])
def test_lanes_run_side_by_side_and_each_in_order(kind):
    running, seen, peaks = set(), defaultdict(list), []
    threads, tasks = threading.Barrier(8, timeout=20), asyncio.Barrier(8)

    def enter(event):
        assert event.lane not in running
        running.add(event.lane)
        peaks.append(len(running))
        seen[event.lane].append(event.version)

    def plain(event):
        enter(event)
        threads.wait()
        running.remove(event.lane)

    async def waiting(event):
        enter(event)
        await tasks.wait()
        running.remove(event.lane)

    function = {"sync": plain, "async": waiting, "decorated": lambda event: waiting(event)}[kind]
    assert sink_of(function, concurrency=8).write(lanes(8, 5)) == [APPLIED] * 40
    assert sink_of(function, concurrency=8).write(lanes(24)) == [APPLIED] * 24
    assert max(peaks) == 8
    assert seen[b"0"] == [1, 9, 17, 25, 33, 1]


def test_one_event_loop_and_one_thread_outlive_their_sinks(project):
    project.code("""
        import asyncio, threading
        seen = []
        async def run(event): seen.append(asyncio.get_running_loop())
        def plain(event): seen.append(threading.current_thread())
    """)
    for function in ("run", "plain") * 3:
        sink = project.sink(sink="python", handler=f"{project.name}:{function}", concurrency=1)
        assert sink.write(lanes(3)) == [APPLIED] * 3
        sink.close()
    assert sorted(Counter(project.module.seen).values()) == [9, 9]


@pytest.mark.parametrize(
    "error", [SystemExit(1), KeyboardInterrupt(), asyncio.CancelledError(), TimeoutError()]
)
def test_any_exception_stops_one_lane(error):
    def plain(event):
        if event.version == 1:
            raise error

    async def waiting(event):
        plain(event)

    for function in plain, waiting:
        outcomes = sink_of(function).write(lanes(2, 2))
        assert codes(outcomes) == [type(error).__name__, APPLIED, NOT_ATTEMPTED, APPLIED]
        assert "in plain) raised" in str(outcomes[0])


def test_an_outage_starts_no_more_calls():
    def function(event):
        raise Unavailable("down")

    assert codes(sink_of(function, concurrency=1).write(lanes(3))) == ["unavailable", *[NOT_ATTEMPTED] * 2]


def test_a_hung_call_keeps_its_lane_to_itself_even_from_the_next_sink(project):
    code = project.code("""
        import threading
        release, calls = threading.Event(), []
        def run(event):
            calls.append(event.version)
            if event.version == 1:
                release.wait(60)
    """)

    def write():
        return codes(project.sink(sink="python", handler=code, timeout="3s").write(lanes(2)))

    assert write() == write() == ["timeout", APPLIED]
    assert project.module.calls.count(1) == 1
    project.module.release.set()
    until(lambda: write() == [APPLIED, APPLIED])


def test_an_async_call_that_hangs_is_cancelled():
    cancelled = []

    async def function(event):
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.append(event.version)

    assert codes(sink_of(function, timeout=2).write(lanes(1, 2))) == ["timeout", NOT_ATTEMPTED]
    until(lambda: cancelled == [1])


def test_hung_threads_are_bounded(release):
    began = []

    def function(event):
        began.append(event)
        release.wait(60)

    sink = sink_of(function, concurrency=32, timeout=0.2)

    def paused():
        try:
            sink.write([put(f"{len(began)}-{n}", 1) for n in range(100)])
        except Unavailable as error:
            return "have not returned" in str(error)

    until(paused)
    assert len(began) < handler.MAX_STUCK_CALLS + 32
    release.set()
    until(lambda: not paused())


def test_a_blocked_event_loop_is_not_blamed_on_events_that_never_began(release):
    began = []

    async def function(event):
        began.append(event.version)
        release.wait(60)

    sink = sink_of(function, timeout=2)
    assert codes(sink.write(lanes(2))) == ["timeout", "unavailable"]
    release.set()
    until(lambda: sink.write([put("other", 9)]) == [APPLIED])
    assert 2 not in began


def test_a_second_write_waits_for_the_first(release):
    began = threading.Event()
    sink = sink_of(lambda event: (began.set(), release.wait(60)))
    threading.Thread(target=sink.write, args=[lanes(1)]).start()
    assert began.wait(60)
    with pytest.raises(Unavailable, match="still running"):
        sink.write(lanes(1))


def test_slow_calls_make_progress_in_every_write():
    outcomes = sink_of(lambda event: time.sleep(0.1), concurrency=2, timeout=2).write(lanes(100))
    done = outcomes.count(APPLIED)
    assert 2 <= done < 100
    assert outcomes[done:] == [NOT_ATTEMPTED] * (100 - done)


def test_a_list_holds_each_lane_once_and_is_halved_to_find_the_fault():
    calls = []

    def function(events):
        calls.append([event.lane for event in events])
        if any(event.version == 3 for event in events):
            raise Reject("bad")

    outcomes = codes(sink_of(function, batch=6).write(lanes(8, 2)))
    assert (outcomes.pop(10), outcomes.pop(2), outcomes) == (NOT_ATTEMPTED, "rejected", [APPLIED] * 14)
    assert max(map(len, calls)) == 6
    assert all(len(set(call)) == len(call) for call in calls)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ([None, Retry("later")], [APPLIED, "retry"]),
        ([KeyError("x"), None], ["KeyError", APPLIED]),
        ([None, False], [APPLIED, "bad_handler"]),
        ([None], ["bad_handler"] * 2),
        (2, ["bad_handler"] * 2),
        (Uncertain("no reply"), ["uncertain"] * 2),
    ],
)
def test_what_a_batch_handler_returns(answer, expected):
    calls = []
    assert codes(sink_of(lambda events: calls.append(1) or answer, batch=2).write(lanes(2))) == expected
    assert calls == [1]


def test_a_list_that_timed_out_is_next_tried_one_by_one():
    async def function(events):
        if any(event.version == 1 for event in events):
            await asyncio.sleep(60)

    sink = sink_of(function, batch=10, timeout=2)
    assert codes(sink.write(lanes(3))) == ["timeout"] * 3
    assert codes(sink.write(lanes(3))) == ["timeout", APPLIED, APPLIED]


def test_a_list_that_fails_slowly_keeps_its_error():
    def function(events):
        time.sleep(0.55)
        raise Reject("bad", code="slow")

    outcomes = sink_of(function, batch=10, timeout=2).write(lanes(4))
    assert [type(each) for each in outcomes] == [Retry] * 4
    assert set(codes(outcomes)) <= {"slow", "timeout"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"handler": "absent:run"}, "handler: no module 'absent'"),
        ({"handler": "json"}, "handler: write"),
        ({"handler": "json:dumps", "batch": "often"}, "batch: write true"),
        ({"handler": "json:dumps", "concurrency": 0}, "concurrency"),
    ],
)
def test_mistakes_are_named(project, options, message):
    with pytest.raises(ConfigError, match=message):
        project.sink(sink="python", **options)
