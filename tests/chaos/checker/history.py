"""What happened in one backend: no record goes back, and no event passes an unfinished one of its lane.

An event is *finished* from the position at which its record reaches it or a later version, or at which it is
discarded. An upsert shows its token. A delete shows none, and shows nothing at all if the record is absent.
So while a record is absent, it gets the benefit of the doubt up to its last delete before it is seen again.
"""

from collections import defaultdict
from math import inf
from operator import itemgetter

BEFORE_ALL = -1


class _Record:
    def __init__(self):
        self.events = []
        self.shown = -1  # the index of the last upsert that the backend showed
        self.absent_since = BEFORE_ALL


class History:
    def __init__(self, target, events, discarded, repeated, verdict):
        """`events` are in commit order. `discarded` has a position for each token. `repeated` are the events
        that a backfill has put into their lanes again, where poison may fail again and be healed."""
        self._repeated = defaultdict(list)
        for event in repeated:
            if target.heal and event.poison in target.poisons:
                self._repeated[event.lane, event.record].append(event)
        self._target, self._events, self._discarded, self._verdict = target, events, discarded, verdict
        self._reached = {}
        self._effects = []  # (position, the events that a write may have been)
        self._follow_records()
        self._follow_lanes()

    def finished_at(self, event):
        return min(self._reached.get(event.token, inf), self._discarded.get(event.token, inf))

    def _follow_records(self):
        records, places = defaultdict(_Record), {}
        for event in self._events:
            own = records[event.record].events
            places[event.token] = event, len(own)
            own.append(event)

        for write in self._target.history:
            record = records.get(write.record)
            event, index = places.get(write.token, (None, None))
            if record and write.token is None:
                if record.absent_since is None:
                    record.absent_since = write.position
            elif event is None or event.record != write.record:
                self._fail("phantom", f"{write} is no committed event of its types")
            elif index > record.shown:
                self._pass_over(record, index, write.position)
                self._reached[event.token] = write.position
                self._effects.append((write.position, (event,)))
                record.shown, record.absent_since = index, None
                self._count("upserts applied")
            elif index < record.shown or record.absent_since is not None:
                self._fail("went back", f"{write} came after {record.events[record.shown]} or its delete")
        for record in records.values():
            self._pass_over(record, len(record.events), inf)

    def _pass_over(self, record, stop, position):
        """Account for the events between the last upsert shown and the next, which shows at `position`."""
        between, absent_since = record.events[record.shown + 1 : stop], record.absent_since
        if not between and absent_since is None:
            return
        deletes = [] if absent_since is None else [event for event in between if event.deleted]
        if absent_since not in (None, BEFORE_ALL):
            if deletes:
                self._effects.append((absent_since, deletes))
                self._count("deletes applied")
            else:
                shown = record.events[record.shown]
                self._fail("went back", f"a delete at {absent_since} undid the later {shown}")

        overtakers = {event.lane for event in record.events[stop : stop + 1]}
        for event in reversed(between):
            if event.deleted and deletes:
                position = absent_since
                overtakers.add(event.lane)
            elif overtakers and event.token not in self._discarded:
                self._count("superseded")
                if not self._target.heal and overtakers == {event.lane}:
                    self._fail("skipped", f"{event} gave way to a later version in its own lane")
            self._reached[event.token] = position

    def _follow_lanes(self):
        lanes = defaultdict(_Lane)
        for event in self._events:
            lanes[event.lane].add(event)
        for position, candidates in sorted(self._effects, key=itemgetter(0)):
            if not any(self._may_act(lanes[e.lane], e, position, len(candidates) == 1) for e in candidates):
                lane = lanes[candidates[0].lane]
                self._fail("out of order", f"at {position}, {candidates[0]} passed {lane.events[lane.front]}")

    def _may_act(self, lane, event, position, certain):
        while lane.front < len(lane.events) and self.finished_at(lane.events[lane.front]) <= position:
            if self._target.heal and lane.events[lane.front].poison in self._target.poisons:
                lane.failed.append(lane.events[lane.front])
            lane.front += 1
        place = lane.places[event.token]
        earlier = [head for head in lane.failed if lane.places[head.token] < place]
        again = any(lane.places[head.token] < place for head in self._repeated[event.lane, event.record])
        if again or any(head.record == event.record for head in earlier):
            self._count("healed ahead of their turn", lane.front < place)
            return True
        if earlier and certain:
            # This heals nothing, so the lane has moved on. A write that was to heal a discarded event may
            # still be in flight.
            lane.failed = [
                head
                for head in lane.failed
                if head not in earlier
                or (head.token in self._discarded and self._reached[head.token] > position)
            ]
        return lane.front >= place

    def _fail(self, kind, detail):
        self._verdict.fail(kind, f"{self._target.name}: {detail}")

    def _count(self, what, count=1):
        self._verdict.figures[f"{self._target.name}: {what}"] += count


class _Lane:
    __slots__ = ("events", "failed", "front", "places")

    def __init__(self):
        self.events, self.places = [], {}
        self.front = 0  # the first unfinished event
        self.failed = []  # poison before the front, which the ledger may still take for the lane's head

    def add(self, event):
        self.places[event.token] = len(self.events)
        self.events.append(event)
