"""What was published and what the backend holds, and the promises stated over the two."""

from collections import Counter, defaultdict

from laneway.sinks import APPLIED, NOT_ATTEMPTED, STALE, Reject, Retry


class Broken(AssertionError):
    """A promise was not kept."""


class Truth:
    def __init__(self, heal, attempts):
        self.heal, self.attempts = heal, attempts
        self.events = {}  # by version
        self.lanes = defaultdict(list)
        self.fences = defaultdict(int)
        self.poison, self.unreadable, self.discarded, self.applied = set(), set(), set(), set()
        self.flaky = Counter()  # failures still to come
        self.retried, self.rejected = Counter(), set()

    def publish(self, event):
        self.events[event.version] = event
        self.lanes[event.lane].append(event)

    def finished(self, event):
        return self.fences[event.record] >= event.version or event.version in self.discarded

    # The backend

    def write(self, events, kind, may_revive):
        """`kind` is how it treats a bad event: atomic, stops (its lane), unordered or unordered-atomic."""
        if len({event.record for event in events}) < len(events):
            raise Broken("a record twice in one write")
        if kind.startswith("unordered") and len({event.lane for event in events}) < len(events):
            raise Broken("a lane twice in one write to a sink that keeps no order")
        if kind.endswith("atomic"):
            for event in events:
                if failure := self._failure(event):
                    return failure
        outcomes, stopped = [], set()
        for event in events:
            if event.lane in stopped:
                outcomes.append(NOT_ATTEMPTED)
            elif failure := self._failure(event):
                stopped.add(event.lane)
                outcomes.append(failure)
            elif self.fences[event.record] >= event.version:
                outcomes.append(STALE)
            else:
                self._check_apply(event, may_revive)
                self.fences[event.record] = event.version
                self.applied.add(event.version)
                outcomes.append(APPLIED)
        return outcomes

    def _failure(self, event):
        if event.version in self.unreadable:
            raise Broken(f"unreadable v{event.version} reached the sink")
        if self.fences[event.record] >= event.version:
            return None
        if event.version in self.poison:
            self.rejected.add(event.version)
            return Reject("poison")
        if self.flaky[event.version]:
            self.flaky[event.version] -= 1
            self.retried[event.version] += 1
            return Retry("flaky")
        return None

    # The promises

    def _check_apply(self, event, may_revive):
        if event.version in self.discarded and not may_revive:
            raise Broken(f"discarded v{event.version} was applied")
        earlier = [each for each in self.lanes[event.lane] if each.version < event.version]
        passed = [each for each in earlier if not self.finished(each)]
        if not passed or (self.heal and all(each.record == event.record for each in passed)):
            return
        # Healing. The failed event may have been discarded or overtaken while this one was in flight.
        for each in earlier:
            if each.version > passed[0].version:
                break
            if self.heal and each.record == event.record and self._has_failed(each.version):
                return
        raise Broken(f"v{event.version} passed v{passed[0].version} in its lane")

    def _has_failed(self, version):
        return version in self.rejected or version in self.unreadable or self.retried[version]

    def check_commit(self, records, held):
        for event in records:
            if event and not self.finished(event) and event.version not in held:
                raise Broken(f"an offset was committed past v{event.version}, which is neither done nor held")

    def check_dead(self, versions):
        for version in versions:
            hopeless = version in self.rejected or version in self.unreadable
            if not hopeless and self.retried[version] < self.attempts:
                raise Broken(f"v{version} is a dead letter with attempts to spare")

    def stuck(self, dead, probe):
        """Events that ought to have gone through without an operator's help."""
        found = []
        for events in self.lanes.values():
            unfinished = [event for event in events if not self.finished(event)]
            blocker = next((event for event in events if event.version in dead), None)
            if blocker is None:
                found += unfinished
            elif self.heal and self._overtaken(blocker, events, probe):
                found.append(blocker)
            else:
                found += [
                    event
                    for event in unfinished
                    if event.version < blocker.version
                    or (self.heal and event.record == blocker.record and not self._has_failed(event.version))
                ]
        return [event.version for event in found]

    def _overtaken(self, blocker, lane, probe):
        if probe:
            return self.fences[blocker.record] > blocker.version
        # Without the probe, only what was applied from the lane itself is known. A copy that comes after
        # that, and fails for a reason of its own before it meets the fence, stays a dead letter.
        later = [each for each in lane if each.record == blocker.record and each.version > blocker.version]
        healed = any(each.version in self.applied and not self._has_failed(each.version) for each in later)
        return healed and blocker.version not in self.unreadable and not self.retried[blocker.version]
