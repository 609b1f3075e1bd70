"""Where one target's events ended up: offsets, dead letters and the final state."""

from collections import defaultdict
from math import inf


def originals(target, events, first, verdict):
    """By version, the event whose state a backfill's row repeats: its record's last up to that version.

    A row that got its version before it was read may have a later state, but no earlier one.
    """
    by_record = defaultdict(list)
    for event in events:
        if event.token in first:
            by_record[event.record].append(event)
    found = {}
    for version, record in target.copies.items():
        verdict.figures["backfilled rows that were parked"] += 1
        own = by_record[record]
        count = sum(first[event.token].version <= version for event in own)
        if not count:
            verdict.fail("phantom", f"{target.name}: a backfill sent record {record} before its first event")
        elif version not in target.early:
            found[version] = own[count - 1]
        elif fitting := [it for it in own[count - 1 :] if first[it.token].token == target.early[version]]:
            found[version] = fitting[0]
            verdict.figures["backfilled rows that were newer than their version"] += (
                fitting[0] != own[count - 1]
            )
        else:
            verdict.fail(
                "went back", f"{target.name}: a backfill's row {version} is older than {own[count - 1]}"
            )
    return found


def check_letters(target, events, first, copied, verdict):
    """Returns the discarded events' tokens, each with the position from which it may count as finished."""
    by_version = {first[event.token].version: event for event in events if event.token in first}
    discarded = {}
    for letter in sorted(target.letters):
        verdict.figures[f"{target.name}: dead letters"] += 1
        verdict.figures[f"{target.name}: dead letters {letter.status}"] += 1
        if target.dlq.get(letter.id) != letter.version:
            verdict.fail("dead letter unsent", f"{target.name}: {letter} is not in the DLQ topic")
        event = by_version.get(letter.version) or copied.get(letter.version)
        if event is None or not (event.poison in target.poisons or letter.in_doubt):
            verdict.fail("needless dead letter", f"{target.name}: {letter} is for {event}")
        elif letter.version not in by_version:  # A backfill's row. Its fate says nothing of the event's.
            verdict.figures["backfilled rows that became dead letters"] += 1
        elif event.token in discarded:
            verdict.fail("revived", f"{target.name}: {letter} is for {event}, which was discarded")
        elif letter.status == "discarded" and letter.id not in target.discards:
            verdict.fail("lost", f"{target.name}: nobody asked to discard {letter}")
        elif letter.status == "discarded":
            discarded[event.token] = target.discards[letter.id]
    for id in target.dlq.keys() - {letter.id for letter in target.letters}:
        verdict.fail("phantom", f"{target.name}: the DLQ topic has letter {id}, and the ledger has not")
    return discarded


def check_turns(target, verdict):
    owners = {}
    for turn in target.turns:
        if turn.claimed:
            owners[turn.partition] = turn.worker
        elif (owner := owners.get(turn.partition)) != turn.worker:
            verdict.fail("two owners", f"{target.name}: {turn} came after the claim of {owner}")


def check_offsets(target, events, first, history, verdict):
    """Each event is judged by the first sample whose offset has passed it."""
    ahead = defaultdict(list)
    for event in events:
        if message := first.get(event.token):
            ahead[message.partition].append((message, event))
    for queue in ahead.values():
        queue.sort(reverse=True)
    for sample in target.samples:
        parked = set(sample.parked)
        for partition, offset in sample.offsets.items():
            queue = ahead[partition]
            while queue and queue[-1][0].offset < offset:
                message, event = queue.pop()
                if history.finished_at(event) > sample.position and message.version not in parked:
                    verdict.fail(
                        "offset too early",
                        f"{target.name}: {offset} was committed by position {sample.position}, and "
                        f"{message} was finished at {history.finished_at(event)}",
                    )
    verdict.figures[f"{target.name}: offset samples"] = len(target.samples)


def check_end(target, events, first, history, discarded, source, verdict):
    """A record may differ from the source only by last events that are discarded or still parked."""
    parked = set(target.parked)
    last, fallbacks = {}, {}
    for event in events:
        waits = event.token in first and first[event.token].version in parked
        if history.finished_at(event) == inf and not waits:
            verdict.fail("lost", f"{target.name}: {event} is neither applied, parked nor discarded")
        state = None if event.deleted else event.token
        if waits or event.token in discarded:
            fallbacks.setdefault(event.record, {last.get(event.record)}).add(state)
        else:
            fallbacks.pop(event.record, None)
        last[event.record] = state

    for record in last.keys() | target.rows.keys():
        row, wanted = target.rows.get(record), source.get(record) if record in last else None
        if row == wanted:
            verdict.figures[f"{target.name}: records equal to the source"] += 1
        elif (row and row.token) in fallbacks.get(record, ()):
            verdict.figures[f"{target.name}: records behind by a discard"] += 1
        else:
            verdict.fail("differs", f"{target.name}: record {record} is {row}, and the source has {wanted}")
