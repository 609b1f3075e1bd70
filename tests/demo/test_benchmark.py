"""Keeps `make bench` working. It measures nothing worth reading."""

import json
import subprocess
import sys
import zlib

import pytest

from benchmarks.report import shortfalls, summarise
from benchmarks.trial import Result
from benchmarks.workload import Workload, require_equal
from laneway.schemas.errors import LanewayError
from tests.conftest import STACK
from tests.test_imports import ROOT


def test_a_small_run(tmp_path, pytestconfig):
    kind, directory = pytestconfig.stash[STACK]
    paths = ("redis", "postgres", "kafka")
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
    assert all("bare loop" in problem for problem in problems)  # At this size that ratio is noise.
    cases = {(each["path"], each["contender"]) for each in results}
    assert cases == {(path, name) for path in paths for name in ("laneway", "bare")}
    assert all(each["peak_megabytes"] > 10 and each["share_of_bare"] for each in results)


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
    ("seconds", "megabytes", "expected"),
    [([1, 10, 99], 250, None), ([1, 11, 11], 100, "0.909 times the rate of Quix"), ([1], 251, "251 MB")],
)
def test_laneway_is_judged_by_its_median_rate_and_its_peak_memory(seconds, megabytes, expected):
    results = {
        ("redis", "distinct", "quix"): [Result(1000, 10, 1, 900 * 10**6)],
        ("redis", "distinct", "laneway"): [Result(1000, each, 1, megabytes * 10**6) for each in seconds],
    }
    found = shortfalls(summarise(results))
    assert [expected in each for each in found] == [True] if expected else found == []


@pytest.mark.quick
@pytest.mark.parametrize(("seconds", "expected"), [(10, []), (10.1, ["79.2% of the rate of the bare loop"])])
def test_a_path_is_judged_by_its_bare_loop_and_its_own_memory_limit(seconds, expected):
    results = {
        ("embedded", "distinct", "bare"): [Result(1000, 8, 1, 1)],
        ("embedded", "distinct", "laneway"): [Result(1000, seconds, 1, 300 * 10**6)],
    }
    found = shortfalls(summarise(results), {"embedded": 400})
    assert [each.partition(" has ")[2] for each in found] == expected


@pytest.mark.quick
@pytest.mark.parametrize(("events", "expected"), [(1000, []), (999, ["999 events/s, under 1,000"])])
def test_a_path_may_set_its_own_least_rate(events, expected):
    summaries = summarise({("http", "distinct", "laneway"): [Result(events, 1, 1, 1)]})
    assert [each.partition(" has ")[2] for each in shortfalls(summaries, rates={"http": 1000})] == expected
