"""The write side: the topic has every committed event and no other, in commit order within each lane."""

from bisect import bisect_left
from collections import defaultdict
from math import inf
from operator import attrgetter

_CEILING = attrgetter("ceiling")


def first_copies(events, topic, verdict):
    """The message that first carried each event, by token."""
    by_token = {event.token: event for event in events}
    by_record = defaultdict(list)
    for event in sorted((event for event in events if event.ceiling is not None), key=_CEILING):
        by_record[event.record].append(event)

    first = {}
    for message in sorted(topic):
        if message.token is None:
            own = by_record.get(message.record, ())
            index = bisect_left(own, message.version, key=_CEILING)
            event = own[index] if index < len(own) else None
        else:
            event = by_token.get(message.token)
        if event is None or _content(event) != _content(message):
            verdict.fail("phantom", f"the topic has {message}, which no writer committed")
        elif (earlier := first.setdefault(event.token, message)).version != message.version:
            verdict.fail("phantom", f"{event} is in the topic as {earlier} and as {message}")
        elif earlier is not message:
            verdict.figures["repeated in the topic"] += 1
    for event in events:
        if event.token not in first:
            verdict.fail("never relayed", f"{event} is not in the topic")
    return first


def in_commit_order(events, first, verdict):
    """The events in the order that every target owes them. Only within one statement do versions decide."""

    def place(event):
        message = first.get(event.token)
        return event.committing_at, event.step, message.version if message else inf

    ordered = sorted(events, key=place)
    lanes, records, wide = {}, {}, set()
    for event in ordered:
        if (message := first.get(event.token)) is None:
            continue
        in_lane, of_record = lanes.get(event.lane), records.get(event.record)
        for before in (in_lane, of_record):
            if before and before.version >= message.version:
                verdict.fail("version fell", f"{message} was committed after {before}")
        if in_lane and (in_lane.partition != message.partition or in_lane.offset > message.offset):
            verdict.fail("relayed out of order", f"{message} does not follow {in_lane}")
        if in_lane and in_lane.record != event.record:
            wide.add(event.lane)
        verdict.figures["changes of lane"] += bool(of_record and of_record.lane != event.lane)
        lanes[event.lane] = records[event.record] = message
    verdict.figures["wide lanes"] = len(wide)
    return ordered


def _content(item):
    return item.record, item.lane, item.deleted
