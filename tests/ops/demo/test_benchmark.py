"""Keeps `make bench` and `make wal` working. It measures nothing worth reading."""

import json
import subprocess
import sys
import zlib
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from benchmarks.cases.stream import count_repeats, wal_transaction
from benchmarks.chart import chart
from benchmarks.report import Case, shortfalls, summarise
from benchmarks.trial import Result
from benchmarks.workload import Workload, require_equal
from laneway.runtime.errors import LanewayError
from tests.conftest import STACK
from tests.test_imports import ROOT


def test_a_small_run(tmp_path, pytestconfig):
    kind, directory = pytestconfig.stash[STACK]
    paths = ("redis", "postgres", "kafka", "outbox")
    options = ["--events=2000", "--repeats=1", "--keys=repeated", "--contender=laneway", "--contender=bare"]
    options += [f"--path={path}" for path in paths]
    options += ["--output", tmp_path / "results.json", *(["--stack", directory] if kind == "local" else [])]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert "Every trial is in" in done.stdout, done.stdout + done.stderr
    document = json.loads((tmp_path / "results.json").read_text())
    results, problems = document["results"], document["shortfalls"]
    assert done.returncode == bool(problems)
    cases = {(each["case"][0], each["contender"]) for each in results}
    assert cases == {(path, name) for path in paths for name in ("laneway", "bare")} - {("outbox", "bare")}
    assert all(each["peak_megabytes"] > 10 for each in results)
    assert all(each["laneway_ratio"] for each in results if each["contender"] == "bare")


def test_a_transaction_is_resumed_from_its_middle(servers):
    *_, repeats = wal_transaction(servers, 0.02)
    assert 0 < repeats.least == repeats.value


@pytest.mark.quick
@pytest.mark.parametrize(
    ("events", "problem"),
    [([(1, 5), (1, 5)], "1 rows are not in the topic"), ([(1, 5), (2, 7), (1, 9)], "5, and again as 9")],
)
def test_a_missing_row_or_a_second_version_is_refused(events, problem):
    with pytest.raises(LanewayError, match=problem):
        count_repeats(events, 2)


@pytest.mark.quick
@pytest.mark.parametrize(("keys", "count"), [("repeated", 1000), ("distinct", 3000)])
def test_the_workload_is_as_documented(keys, count):
    events = list(Workload(3000, keys, 250).timed())
    assert len(events) == 3000
    assert len({event.lane for event in events}) == count
    assert {len(event.payload) for event in events} == {250}
    assert len(zlib.compress(b"".join(event.payload for event in events))) > 3000 * 250 / 3


@pytest.mark.quick
@pytest.mark.parametrize("found", [{}, {1: b"old"}, {1: b"new", 2: b"new"}])
def test_wrong_output_is_refused(found):
    with pytest.raises(LanewayError, match="1 records are wrong"):
        require_equal({1: b"new"}, found)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, None),
        ({"TARGETS": {"quix": 2, "jdbc": 9}}, None),
        ({"TARGETS": {"quix": 3}}, "has 2.000 times the rate of quix, under 3"),
        ({"MIN_RATE": 101}, "has 100 events/s, under 101"),
        ({"MAX_MEGABYTES": 149}, "takes 150 MB, over 149"),
        ({"MAX_CPU_MICROSECONDS": 999}, "takes 1000.0 µs of CPU for an event, over 999"),
    ],
)
def test_laneway_is_judged_by_its_medians_and_its_peak_memory(limits, expected):
    trials = {
        "quix": [Result(1000, 20, 9, 900 * 10**6)],
        "bare": [Result(1000, 8, 9, 1)],
        "laneway": [Result(1000, seconds, 1, size * 10**6) for seconds, size in [(1, 150), (10, 1), (99, 1)]],
    }
    summaries = summarise({Case("redis", "distinct", 250): trials})
    found = shortfalls(summaries, {"redis": SimpleNamespace(**limits)})
    assert [each.partition("Laneway ")[2] for each in found] == ([expected] if expected else [])
    labels = [each.text for each in ElementTree.fromstring(chart(summaries)) if each.get("x") == "12"]
    assert labels[1:] == ["Kafka to Redis", "Bare loop", "Laneway", "Quix Streams"]
