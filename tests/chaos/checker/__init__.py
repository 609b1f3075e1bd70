"""Judges a run from outside. It imports nothing of Laneway's, and does no I/O.

never relayed          a committed event is not in the topic
relayed out of order   the first copies of a lane are not in commit order
version fell           versions disagree with the commit order of a lane or a record
phantom                the topic or a backend shows what nobody committed, such as a rolled-back event
lost                   an event is neither applied, superseded, parked nor discarded by the operator
out of order           an event took effect before an unfinished one of its lane, and healed nothing
skipped                with `heal = false`, an event gave way to a later one of its own lane
went back              a record moved to an older state, or came back after its delete
offset too early       a committed offset had passed an event that was neither finished nor parked
two owners             a worker parked a lane after another had claimed the partition
created twice          an API got a create for a record that it had
sent twice             a call that may not be repeated took effect again
wrong link             a call went to another remote id, or a link does not end equal to the API's record
dead letter unsent     a dead letter is not in the DLQ topic
needless dead letter   a sound event became one
revived                a discarded event became one again
differs                a target does not end equal to the source

A backfill repeats the last state of each record, so its writes answer to the same rules as that event's.
"""

from tests.chaos.checker.accounts import check_end, check_letters, check_offsets, check_turns, originals
from tests.chaos.checker.effects import check_calls
from tests.chaos.checker.evidence import Verdict
from tests.chaos.checker.history import History
from tests.chaos.checker.topic import first_copies, in_commit_order


def check(evidence):
    verdict = Verdict()
    verdict.figures["events"] = len(evidence.events)
    verdict.figures["deletes"] = sum(event.deleted for event in evidence.events)
    verdict.figures["poison events"] = sum(bool(event.poison) for event in evidence.events)
    first = first_copies(evidence.events, evidence.topic, verdict)
    ordered = in_commit_order(evidence.events, first, verdict)
    for target in evidence.targets:
        events = [event for event in ordered if event.type in target.types]
        verdict.figures[f"{target.name}: filtered"] = len(ordered) - len(events)
        copied = originals(target, events, first, verdict)
        discarded = check_letters(target, events, first, copied, verdict)
        history = History(target, events, discarded, copied.values(), verdict)
        check_turns(target, verdict)
        check_offsets(target, events, first, history, verdict)
        check_end(target, events, first, history, discarded, evidence.source, verdict)
        if target.calls is not None:
            check_calls(target, verdict)
    return verdict
