"""A model API with its own record of what it was asked, and the promises of effects stated over that."""

from laneway.sinks.base import Reject, Retry
from laneway.sinks.effect import Call, Effect, Reply
from tests.simulator.truth import Broken, Truth


class ModelEffect(Effect):
    """Only says which calls there are. The world carries them to the API."""

    def __init__(self, options, finds, repeatable, follow_ups):
        self.options, self.finds = options, finds
        self._keyed, self._repeatable = options.idempotency_ttl is not None, repeatable
        self._follow_ups = follow_ups  # Each is a name, and whether it is repeatable.

    def call(self, intent):
        if intent.event.deleted and intent.remote_id is None:
            return None
        name = intent.operation
        return Call(name, str(intent.event.version), self._repeatable and name != "create", self._keyed)

    def follow_ups(self, intent):
        return self.follow_ups_of(intent.event)

    def follow_ups_of(self, event):
        if event.deleted:
            return []
        digest = str(event.version // 4)
        return [Call(name, digest, repeatable, self._keyed) for name, repeatable in self._follow_ups]

    async def send(self, call, intent):
        raise NotImplementedError


class Api(Truth):
    def __init__(self, effect, attempts):
        super().__init__(False, attempts)
        self.effect = effect
        self.live = {}  # each record's remote id
        self.made = {}  # by version: the remote id that its own call was applied to
        self.followed = set()  # (remote id, name, digest)
        self.keys = {}  # the reply, and until when it is kept
        self.permitted = {}  # each record's highest version that may have been sent
        self.requests = 0

    def finished(self, event):
        version = event.version
        if version in self.discarded or self.permitted.get(event.record, 0) > version:
            return True
        return version in self.made and all(
            (self.made[version], call.name, call.digest) in self.followed
            for call in self.effect.follow_ups_of(event)
        )

    def find(self, intent):
        self.requests += 1
        return Reply(self.live[intent.event.record]) if intent.event.record in self.live else None

    def receive(self, call, intent, now, late):
        self.requests += 1
        event, key = intent.event, (intent.idempotency_key, call.name)
        record, version, remote_id = event.record, event.version, intent.remote_id
        if key in self.keys and now < self.keys[key][1]:
            return self.keys[key][0]
        if version in self.unreadable:
            raise Broken(f"unreadable v{version} reached the API")
        if version in self.poison:
            return Reject("poison")
        if self.flaky[version]:
            self.flaky[version] -= 1
            return Retry("flaky")
        if call.name not in ("create", "delete") and self.live.get(record) != remote_id:
            if not late:
                raise Broken(f"the {call.name} call of v{version} went to {remote_id}, which is gone")
            return Reject("no such object")
        if not (late and call.repeatable):
            self._check_call(call, event)
        elif self.fences[record] > version:
            raise Broken(f"a late {call.name} call of v{version} undid v{self.fences[record]}")
        self.applied.add((version, call.name))
        self.fences[record] = max(self.fences[record], version)
        if call.name == "create":
            remote_id = self.live[record] = f"id{version}"
        elif call.name == "delete" and self.live.get(record) == remote_id:
            del self.live[record]
        if call.name in ("create", "update", "delete"):
            self.made[version] = remote_id
        else:
            self.followed.add((remote_id, call.name, call.digest))
        reply = Reply(remote_id if call.name == "create" else None)
        if call.keyed:
            self.keys[key] = reply, now + self.effect.options.idempotency_ttl
        return reply

    def _check_call(self, call, event):
        version = event.version
        if call.name == "create" and event.record in self.live:
            raise Broken(f"v{version} created its record a second time")
        if not call.repeatable and (version, call.name) in self.applied:
            raise Broken(f"the {call.name} call of v{version} was applied twice")
        if self.fences[event.record] > version:
            raise Broken(f"v{version} moved its record back from v{self.fences[event.record]}")
        if version in self.discarded:
            raise Broken(f"discarded v{version} was applied")
        for earlier in self.lanes[event.lane]:
            if earlier.version < version and not self.finished(earlier):
                raise Broken(f"v{version} passed v{earlier.version} in its lane")

    def check_dead(self, versions):
        """Doubt spends attempts without a request, so the API cannot count them."""
