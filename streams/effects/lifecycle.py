"""The life cycle of one call, without I/O: commit a checkpoint, decide what is safe, send, store the result.

The checkpoint lives in the record's link. So a try finds one of three things there. Nothing: no earlier try
took effect, and it sends. A live lease, or another version's checkpoint: it waits. Its own event's checkpoint
without a result: an earlier try may have taken effect, and it sends only if that is known to be harmless.

It may be dropped between any two steps. That leaves at worst a checkpoint without a result.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid5

from ...schemas.commands import checked_remote_id
from ...schemas.events.event import Event, exact_encoder
from ...sinks.base import APPLIED, STALE, Failure, Outcome, Reject, Retry, Unavailable, Uncertain
from ...sinks.effect import MAX_RESULT_BYTES, Call, Effect, Intent, Reply, Throttled
from ..rules.steps import Claim, Wait
from .needs import label
from .steps import SEND_WITHIN, Begin, EffectStep, Find, Finish, Permit, Receipt, Send, Wanted

#: Where a link keeps the digest of an event's own call. A create and an update share it.
OWN_CALL = ""
#: A waiting lane is woken when its wait is over. It also looks by itself, ever more rarely.
FIRST_LOOK, LAST_LOOK = 5.0, 600.0
Steps = Generator[EffectStep, Any, Outcome | None]


@dataclass(frozen=True)
class Lifecycle:
    effect: Effect
    namespace: UUID
    timeout: float
    wanted: Callable[[Event], Sequence[Wanted]]
    """Raises `Reject`."""

    def advance(self, event: Event, claim: Claim, token: str) -> Steps:
        """Make the event's next call. Returns its outcome, or None if it is to be advanced again."""
        refusal = None
        wanted: Sequence[Wanted] = ()
        try:
            wanted = self.wanted(event)
        except Reject as failure:  # It counts only if the event is not done already.
            refusal = failure
        permit = yield Begin(event, token, claim, wanted)
        if isinstance(permit, Failure):
            yield Finish(event, token, "released")
            return permit
        if permit.verdict != "go":
            return self._turned_away(event, permit, wanted)

        needs: dict[str, str | None] = dict.fromkeys(self.effect.options.needs)
        needs.update(zip((each.name for each in wanted), permit.needs, strict=True))
        key = str(uuid5(self.namespace, f"{event.record}\n{event.version}"))
        intent = Intent(event, permit.remote_id, needs, key)
        call = refusal or self._next_call(intent, permit)
        if isinstance(call, Failure):
            yield Finish(event, token, "released")
            return call
        answer = Reply() if call is None else (yield from self._try(call, intent, permit))
        end = self._success(call, intent, permit, token, answer) if isinstance(answer, Reply) else answer
        if isinstance(end, Finish):
            return _stored(end, (yield end))
        assert call is not None
        return (yield from self._failed(call, intent, permit, token, end))

    def _turned_away(self, event: Event, permit: Permit, wanted: Sequence[Wanted]) -> Outcome:
        if permit.verdict == "done":
            return STALE
        if permit.verdict == "fenced":
            return Unavailable("another worker has claimed the partition")
        if permit.verdict == "claimed":
            if permit.open_version == event.version:
                return Wait("waits for the result of an earlier try", seconds=permit.lease_left)
            why = f"waits for version {permit.open_version} of its record, whose call has no result yet"
            return Wait(why, seconds=LAST_LOOK)
        if permit.verdict == "late":
            return Wait(
                "waits until a request for an earlier version can no longer land", seconds=permit.lease_left
            )
        needed, limit = label(wanted[permit.missing]), self.effect.options.max_wait
        if permit.verdict == "cycle":
            return Reject(
                f"it needs {needed}, which waits for this event in turn. Link one of them with "
                "`laneway links import` and requeue, or discard this one",
                code="dependency_cycle",
            )
        if permit.verdict == "overdue":
            return Reject(
                f"it has waited max_wait ({limit:g} s) for {needed}; see that it is linked, then requeue",
                code="dependency_timeout",
            )
        seconds = min(max(4 * permit.waited, FIRST_LOOK), LAST_LOOK, limit - permit.waited)
        return Wait(f"waits for {needed}", seconds=seconds)

    def _next_call(self, intent: Intent, permit: Permit) -> Call | Failure | None:
        try:
            if permit.begun:
                return next(iter(self._follow_ups(intent, permit.calls)), None)
            call = self.effect.call(intent)
        except Exception as error:
            return error if isinstance(error, Failure) else Retry(str(error), code=type(error).__name__)
        unchanged = call and not intent.event.deleted and permit.calls.get(OWN_CALL) == call.digest
        return None if unchanged and self.effect.options.skip_unchanged else call

    def _follow_ups(self, intent: Intent, done: Mapping[str, str]) -> list[Call]:
        if intent.event.deleted or (self.effect.links and intent.remote_id is None):
            return []
        return [call for call in self.effect.follow_ups(intent) if done.get(call.name) != call.digest]

    def _try(self, call: Call, intent: Intent, permit: Permit) -> Generator[EffectStep, Any, Reply | Failure]:
        answer: Reply | Failure | None
        if permit.confirmed:
            return Reply(permit.confirmed_id)
        if permit.doubted_for is None or call.repeatable or self._key_lasts(call, permit.doubted_for):
            answer = yield Send(call, intent)
        elif not self._can_find(intent, permit):
            return _Undecided(f"an earlier try at its {call.name} call may have taken effect")
        elif isinstance(answer := (yield Find(intent)), Uncertain):
            return Retry(f"its create may have taken effect, and the lookup failed: {answer}")
        return answer or Retry(
            "its create may have taken effect; the lookup finds nothing, which proves nothing"
        )

    def _key_lasts(self, call: Call, age: float) -> bool:
        """Until the request has certainly arrived."""
        arrives_in = max(self.timeout, SEND_WITHIN) + self.timeout
        return call.keyed and age + arrives_in < (self.effect.options.idempotency_ttl or 0)

    def _can_find(self, intent: Intent, permit: Permit) -> bool:
        return self.effect.finds and intent.operation == "create" and not permit.begun

    def _success(
        self, call: Call | None, intent: Intent, permit: Permit, token: str, reply: Reply
    ) -> Finish | Uncertain:
        event, calls, remote_id = intent.event, dict(permit.calls), intent.remote_id
        operation = result = None
        if call is not None and permit.begun:
            calls[call.name] = call.digest
        elif call is not None:
            operation, result = intent.operation, _result_text(reply)
            if event.deleted:
                calls, remote_id = {}, None
            else:
                calls[OWN_CALL], remote_id = call.digest, reply.remote_id or remote_id
                try:
                    if remote_id or self.effect.links:
                        remote_id = checked_remote_id(remote_id or "")
                except ValueError as error:
                    return Uncertain(
                        f"it succeeded, but the remote id that it gave {str(error).split(';')[0]}"
                    )
        try:
            linked = Intent(event, remote_id, intent.needs, intent.idempotency_key)
            complete = not self._follow_ups(linked, calls)
        except Exception:  # The success is stored first. The next step meets this again, and reports it.
            complete = False
        return Finish(event, token, "applied", calls, remote_id, complete, operation, result)

    def _failed(self, call: Call, intent: Intent, permit: Permit, token: str, failure: Failure) -> Steps:
        event, doubted = intent.event, permit.doubted_for is not None
        unknown = isinstance(failure, Uncertain) and not isinstance(failure, _Undecided)
        # A delete keeps its checkpoint: the record's next version must know whether to create or to update.
        if call.repeatable and (unknown or doubted) and not (event.deleted and intent.remote_id):
            name = call.name if permit.begun else OWN_CALL  # The remote side may have either state.
            calls = {each: digest for each, digest in permit.calls.items() if each != name}
            yield Finish(event, token, "repeatable", calls)
        else:
            yield Finish(event, token, "doubted" if unknown else "released")

        if isinstance(failure, Throttled):
            return Wait(str(failure), code=Throttled.default_code, seconds=failure.seconds or 0)
        if unknown and (call.repeatable or call.keyed or self._can_find(intent, permit)):
            return Retry(str(failure), code="unconfirmed")
        if isinstance(failure, Uncertain):
            return Uncertain(f"{failure}. Check the remote side, then run `laneway dlq resolve`")
        if doubted and not call.repeatable and isinstance(failure, Reject):
            return Retry(str(failure), code=failure.code)  # The API may still be at work on the earlier try.
        return failure


class _Undecided(Uncertain):
    """This try sent nothing."""


def _result_text(reply: Reply) -> str:
    """A result that cannot be kept must not undo the success."""
    try:
        text = exact_encoder.encode(dict(reply.result))
    except (TypeError, ValueError, RecursionError):
        return '{"laneway_error":"the result is not JSON"}'
    return text.decode() if len(text) <= MAX_RESULT_BYTES else '{"laneway_error":"the result is too large"}'


def _stored(finish: Finish, receipt: Receipt) -> Outcome | None:
    if receipt.verdict == "conflict":
        return Reject(
            f"it got the remote id {finish.remote_id}, which belongs to the record {receipt.holder:.200}. "
            "Check the remote side, then run `laneway dlq resolve`",
            code="link_conflict",
        )
    return APPLIED if receipt.verdict == "stored" and finish.complete else None
