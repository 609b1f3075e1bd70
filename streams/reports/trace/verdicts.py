"""From what was found of a record in a target, to a verdict and the command that helps."""

import shlex
from typing import Any

from .findings import Blocker, Standing, Trace, Verdict

_GOOD = {
    "equal": "the copy equals the source",
    "absent": "there is no copy, and there should be none",
    "expired": "the copy has expired, as its ttl allows",
}
_BAD = {"missing": "the copy is missing", "orphaned": "there is a copy, and there should be none"}
Conclusion = tuple[Verdict, str, str | None]


def conclude(found: Trace, target: str, written: Any) -> None:
    it = found.targets[target]
    if it.discarded and (it.version or 0) > (it.discarded_version or 0):
        it.discarded = it.discarded_version = None
    words = ["laneway", "backfill", "--target", target, "--type", found.type]
    words += ["--key", written if isinstance(written, str) else found.key]
    words += ["--tenant", found.tenant] if found.tenant else []
    resend = "publish the record again" if found.row_exists is None else shlex.join(words)
    it.verdict, it.explanation, it.fix = _parked(it, it.blocker) if it.blocker else _judge(found, it, resend)


def _parked(it: Standing, head: Blocker) -> Conclusion:
    cause = f"{head.error_code}: {head.error}" if head.error_code else "it has yet to be tried"
    whose = "its own event" if head.own else f"an event of {head.type or 'no type'} {head.key or ''}".rstrip()
    text = f"{it.held} event(s) wait in the lane {head.link_key}, which is stopped by {whose} ({cause})"
    if head.in_doubt:
        return "parked", text, f"check the remote side, then: laneway dlq resolve {head.dead_letter} --help"
    if head.dead_letter:
        return "parked", text, f"remove the cause, then: laneway dlq requeue --id {head.dead_letter}"
    return "parked", f"{text}; it will be tried again", _revive(it)


def _judge(found: Trace, it: Standing, resend: str) -> Conclusion:
    last = found.last_event
    if found.outbox and (it.version or 0) < found.outbox[-1].version:
        return "pending", "its event is still in the outbox", "if it stays there: laneway check"
    if it.copy in _GOOD:
        return "current", _GOOD[it.copy], None
    if it.unread and (it.copy or not last or (it.version or 0) < last.version):
        return "pending", "the target has not read its last event yet", _revive(it)
    if found.relay_behind and (it.copy or found.row_exists is not None):
        return "pending", "the relay is behind the WAL, which may have its event", "laneway status"
    if it.copy and found.dirty_marks:
        return "pending", "its document may be about to be made again", "if it stays so: laneway check"
    if it.discarded:
        return "discarded", f"its event was discarded, as dead letter {it.discarded}", resend
    if it.copy:
        text = _BAD.get(it.copy) or f"the copy differs in {', '.join(it.fields)}"
        if it.doubts:
            return "drifted", f"{text}, and its type is in doubt: {it.doubts[0].detail}", it.doubts[0].remedy
        if found.errors or (last is None and not found.searched_all):
            return "drifted", f"{text}; an event may still be on its way", _revive(it) or resend
        cause = "something else changed it" if it.version else "no event of it has ever arrived"
        if it.version and found.row_exists is not None:
            cause += ", a write fired no trigger, or the target's settings have changed"
        return "drifted", f"{text}, and nothing is on its way: {cause}", resend
    if it.doubts:
        return "unknown", f"its type is in doubt: {it.doubts[0].detail}", it.doubts[0].remedy
    if last and it.version and it.version >= last.version:
        return "current", "its last event was applied", None
    if it.backend_error:
        return "unknown", f"the backend cannot be asked: {it.backend_error}", _revive(it)
    if last and it.unread is False and it.held == 0:
        return "current", "the target has dealt with its last event; there is no copy to compare", None
    at = f"the target has it at version {it.version}, and " if it.version else ""
    return "unknown", f"{at}there is no event to compare with", None


def _revive(it: Standing) -> str | None:
    return f"the target is {it.state.replace('_', ' ')}: {it.reason}" if it.state and it.reason else None
