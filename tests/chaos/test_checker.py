"""The checker on histories that are small enough to read.

An event is written as its record and its lane: `ax` upserts record a in lane x, `ax-` deletes it, and `ax!`
is poison. Events are numbered from 1, and that number is their token, their version and their offset.
A history lists the numbers that the backend showed, and `-a` for a delete.
"""

import subprocess
import sys

import pytest

from tests.chaos.checker import check
from tests.chaos.checker.evidence import (
    Call,
    Event,
    Evidence,
    Letter,
    Message,
    Row,
    Sample,
    Target,
    Turn,
    Write,
)
from tests.chaos.snapshot import ROOT

pytestmark = pytest.mark.quick


def story(written, shown, heal=True, discarded=(), **target):
    """`discarded` has, by event, the length of the history when the operator asked."""
    events = [
        Event(
            n, "order", ord(word[0]), word[1], "-" in word, int("!" in word), n, 0, n if "-" in word else None
        )
        for n, word in enumerate(written.split(), 1)
    ]
    topic = [
        Message(0, e.token, e.lane, e.record, e.token, e.deleted, None if e.deleted else e.token)
        for e in events
    ]
    history = [
        Write(n, ord(word[1]), None) if word[0] == "-" else Write(n, events[int(word) - 1].record, int(word))
        for n, word in enumerate(shown.split(), 1)
    ]
    letters = {
        "letters": [Letter(n, n, "discarded") for n in discarded],
        "discards": dict(discarded),
        "dlq": {n: n for n in discarded},
    }
    copy = Target("copy", heal, ["order"], [1], history, final_rows(history), **letters | target)
    return Evidence(events, topic, final_rows(topic), [copy])


def final_rows(changes):
    last = {change.record: change.token for change in changes}
    return {record: Row(0, token, 0, "") for record, token in last.items() if token}


def found(evidence):
    return set(check(evidence).violations)


@pytest.mark.parametrize(
    ("written", "shown", "healing", "strict"),
    [
        pytest.param("ax bx ax- ax", "1 2 -a 4", "", "", id="in order"),
        pytest.param("ax by", "2 1", "", "", id="lanes are independent"),
        pytest.param("ax ax", "1 1 2", "", "", id="a repeat"),
        pytest.param("ax ax", "2", "", "skipped", id="coalesced"),
        pytest.param("ax ax- bx", "3", "", "skipped", id="coalesced to nothing"),
        pytest.param("ax ax- ax", "1 3", "", "skipped", id="a delete coalesced away"),
        pytest.param("ax- bx", "2", "", "", id="a delete of nothing"),
        pytest.param("ax! bx ay", "3 2", "", "", id="superseded through another lane"),
        pytest.param("ax! bx ay-", "2", "", "", id="deleted through another lane"),
        pytest.param("ax! bx ax", "3 2", "", "out of order,skipped", id="healed"),
        pytest.param("ax ax! bx ax-", "1 -a 3", "", "out of order,skipped", id="healed by a delete"),
        pytest.param("ax! bx! cx ax bx", "4 5 3", "", "out of order,skipped", id="healed twice"),
        pytest.param("ax bx ax", "3 2", "out of order", "out of order,skipped", id="nothing to heal"),
        pytest.param("bx ax! ax", "3 1", "out of order", "out of order,skipped", id="not the head"),
        pytest.param("ax! bx cx ax", "1 2 4 3", "out of order", "out of order", id="no longer the head"),
        pytest.param("ax! bx", "2 1", "out of order", "out of order", id="past a failed event"),
        pytest.param("ax bx ax-", "1 -a 2", "out of order", "out of order", id="an early delete"),
        pytest.param("ax ax- bx", "1 3 -a", "out of order", "out of order", id="a late delete"),
        pytest.param("ax ax", "1 2 1 2", "went back", "went back", id="a replay"),
        pytest.param("ax ax-", "1 -a 1 -a", "went back", "went back", id="back from the dead"),
        pytest.param("ax ax- ax", "1 -a 3 -a", "went back,differs", "went back,differs", id="an old delete"),
        pytest.param("ax by", "2", "lost,differs", "lost,differs", id="a lost upsert"),
        pytest.param("ax ax-", "1", "lost,differs", "lost,differs", id="a lost delete"),
    ],
)
def test_histories(written, shown, healing, strict):
    for heal, expected in ((True, healing), (False, strict)):
        assert found(story(written, shown, heal)) == set(filter(None, expected.split(",")))


def test_a_failure_that_was_healed_is_not_healed_again():
    assert found(story("ax! ax bx cx ax", "2 3 5 4")) == {"out of order"}


def test_a_lane_goes_on_after_a_discard_and_not_before():
    assert found(story("ax ax! bx", "1 3", False, {2: 1})) == set()
    assert found(story("ax ax! bx cy", "1 3 4", False, {2: 3})) == {"out of order"}


def test_a_write_in_flight_may_apply_a_discarded_event():
    assert found(story("ax! bx", "2 1", False, {1: 0})) == set()


def test_a_discard_excuses_only_the_state_before_it():
    evidence = story("ax ax ax!", "1 2", True, {3: 2})
    evidence.targets[0].rows = {}
    assert found(evidence) == {"differs"}


def test_a_parked_event_is_not_lost():
    assert found(story("ax! bx", "", parked=[1, 2])) == set()


def test_an_offset_may_pass_only_what_is_finished_or_parked():
    def sampled(*sample):
        return found(story("ax by", "1 2", samples=[Sample(*sample)]))

    assert sampled({0: 2}, [], 1) == sampled({0: 3}, [], 2) == sampled({0: 3}, [2], 1) == set()
    assert sampled({0: 3}, [], 1) == {"offset too early"}


@pytest.mark.parametrize(
    ("letters", "dlq", "discards", "expected"),
    [
        ([(7, 1, "requeued")], {7: 1}, {}, set()),
        ([(7, 1, "requeued")], {}, {}, {"dead letter unsent"}),
        ([], {7: 1}, {}, {"phantom"}),
        ([(7, 2, "requeued")], {7: 2}, {}, {"needless dead letter"}),
        ([(7, 1, "discarded")], {7: 1}, {}, {"lost"}),
        ([(7, 1, "discarded"), (8, 1, "requeued")], {7: 1, 8: 1}, {7: 0}, {"revived"}),
    ],
)
def test_dead_letters(letters, dlq, discards, expected):
    letters = [Letter(*letter) for letter in letters]
    assert found(story("ax! bx", "1 2", letters=letters, dlq=dlq, discards=discards)) == expected


def test_only_the_last_claimant_may_park():
    claims = [Turn(0, "old", True), Turn(0, "old", False), Turn(0, "new", True)]
    assert found(story("", "", turns=claims)) == set()
    assert found(story("", "", turns=[*claims, Turn(0, "old", False)])) == {"two owners"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda one, two: [one, two, one._replace(offset=3)], set()),
        (lambda one, two: [one], {"never relayed"}),
        (lambda one, two: [one._replace(offset=3), two], {"relayed out of order"}),
        (lambda one, two: [one, two._replace(partition=1)], {"relayed out of order"}),
        (lambda one, two: [one._replace(version=3), two], {"version fell"}),
        (lambda one, two: [one, two, two._replace(offset=3, version=3)], {"phantom"}),
        (lambda one, two: [one, two, two._replace(offset=3, token=9)], {"phantom"}),
        (lambda one, two: [one, two, two._replace(offset=3, token=None, deleted=True)], {"phantom"}),
    ],
)
def test_the_topic(change, expected):
    evidence = story("ax bx", "1 2")
    evidence.topic = change(*evidence.topic)
    assert found(evidence) == expected


def test_the_writer_knows_the_order_of_its_statements_and_not_within_one():
    def swapped(*steps):
        evidence = story("ax bx", "2 1")
        one, two = evidence.topic
        evidence.topic = [two._replace(offset=1, version=1), one._replace(offset=2, version=2)]
        pairs = zip(evidence.events, steps, strict=True)
        evidence.events = [event._replace(committing_at=1, step=step) for event, step in pairs]
        return found(evidence)

    assert swapped(0, 0) == set()
    assert swapped(0, 1) == {"version fell", "relayed out of order", "out of order"}


@pytest.mark.parametrize(("version", "expected"), [(2, set()), (1, {"phantom"}), (3, {"phantom"})])
def test_a_repeated_delete_keeps_its_version(version, expected):
    evidence = story("ax ax- ax", "1 -a 3")
    evidence.topic.append(evidence.topic[1]._replace(offset=4, version=version))
    assert found(evidence) == expected


def test_a_rolled_back_or_filtered_event_may_not_show():
    rolled_back, filtered = story("ax", "1"), story("ax", "1")
    rolled_back.events = rolled_back.topic = []
    filtered.targets[0].types = ["note"]
    assert found(rolled_back) == found(filtered) == {"phantom", "differs"}


@pytest.mark.parametrize(
    ("calls", "links", "violations"),
    [
        ("create 1 p, update 2 p", "p", set()),
        ("create 1 p, delete 0 p, create 2 q", "q", set()),
        ("create 1 p, create 2 q", "q", {"created twice"}),
        ("create 1 p, update 2 p, update 2 p", "p", {"sent twice"}),
        ("create 1 p, update 2 q", "p", {"wrong link"}),
        ("create 1 p, update 2 p", "q", {"wrong link"}),
        ("create 1 p, update 2 p", "", {"wrong link"}),
        ("create 1 p, delete 0 p", "p", {"wrong link"}),
    ],
)
def test_an_effect_makes_each_call_once_and_keeps_true_links(calls, links, violations):
    made = [Call(action, 1, int(n) or None, id) for action, n, id in map(str.split, calls.split(","))]
    assert found(story("ax", "1", calls=made, links={1: links} if links else {})) == violations


def test_the_checker_loads_nothing_of_the_product():
    script = "import sys, tests.chaos.checker; print('laneway' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "False\n"


def test_a_backfills_row_answers_to_the_rules_of_the_event_that_it_repeats():
    def letter_for_copy(written, record):
        letters = {"letters": [Letter(9, 9, "requeued")], "dlq": {9: 9}, "copies": {9: ord(record)}}
        return found(story(written, "1", **letters))

    assert letter_for_copy("ax!", "a") == set()
    assert letter_for_copy("ax", "a") == {"needless dead letter"}
    assert letter_for_copy("ax!", "b") == {"needless dead letter", "phantom"}
    assert found(story("ax ax", "1 2 1", copies={9: ord("a")})) == {"went back", "differs"}


def test_a_row_that_got_its_version_before_it_was_read_may_be_newer_and_not_older():
    def letter_for_copy(early):
        letters = {"letters": [Letter(9, 25, "requeued")], "dlq": {9: 25}, "copies": {25: ord("a")}}
        evidence = story("ax! ax ax!", "1 2 3", early=early, **letters)
        evidence.topic = [message._replace(version=message.version * 10) for message in evidence.topic]
        return found(evidence)

    assert letter_for_copy({25: 3}) == set()
    assert letter_for_copy({25: 2}) == letter_for_copy({}) == {"needless dead letter"}
    assert letter_for_copy({25: 1}) == {"went back", "needless dead letter"}
