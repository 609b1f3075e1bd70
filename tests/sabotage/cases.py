"""Each patch, the violation that it must cause, and a short run that is aimed at it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tests.chaos.plans import Phase, Plan

PATCHES = Path(__file__).parent / "patches"


def _aimed(*faults, events=4000, relay="builtin"):
    return Plan((Phase(relay, events, (faults,)),), poison_share=0.3)


PLANS = {
    "calm": _aimed(),
    # The usual mix reaches its count in a few bulk transactions, before two writers have met on one lane.
    "contention": replace(_aimed(events=2000), shapes=(0, 0, 1, 0), contact_share=0, least_contacts=0),
    "outages": _aimed("hang reporting", "hang redis", "hang reporting"),
    "late write": _aimed("delay_redis_write", "delay_redis_write"),
    "expulsion": _aimed("expel_while_parking", "expel_while_parking"),
    # A frozen broker still takes what a dead relay left in its socket. A killed one does not.
    "dying relay": _aimed(*["kill_relay_while_sending"] * 4, "blackout", "blackout"),
    "blackout": _aimed("blackout", "blackout"),
    "dying WAL relay": _aimed(
        "kill_while_settling", "kill_while_settling", "blackout", "blackout", relay="wal"
    ),
    "lost replies": replace(
        _aimed("kill_while_calling", "kill_while_storing", events=1500), contact_share=1, mishap_share=0.1
    ),
}


class Case(NamedTuple):
    name: str
    plan: str
    violation: str

    @property
    def patch(self):
        return PATCHES / f"{self.name}.patch"


CHAOS_CASES = [
    Case("followers-not-held", "calm", "out of order"),
    Case("requeue-behind-followers", "calm", "out of order"),
    Case("version-before-lock", "contention", "version fell"),
    Case("relay-newest-first", "calm", "relayed out of order"),
    Case("heal-ignored", "calm", "skipped"),
    Case("no-postgres-fence", "calm", "went back"),
    Case("commit-before-write", "outages", "offset too early"),
    Case("outage-counts-as-success", "outages", "lost"),
    Case("outage-spends-attempts", "outages", "needless dead letter"),
    Case("no-redis-fence", "late write", "went back"),
    Case("no-epoch-check", "expulsion", "two owners"),
    Case("delete-before-acknowledgement", "dying relay", "never relayed"),
    Case("checkpoint-before-acknowledgement", "dying WAL relay", "never relayed"),
    Case("versions-differ-on-replay", "dying WAL relay", "phantom"),
    Case("letter-marked-sent-early", "blackout", "dead letter unsent"),
    Case("checkpoint-ignored", "lost replies", "created twice"),
    Case("result-forgotten", "lost replies", "went back"),
]
#: For these, `make life` is the checker, and a plan names the moves before its check.
LIFE_CASES = [
    Case("triggers-not-compared", "write_without_triggers write_without_triggers", "wrong copy"),
    Case("departure-not-noted", "drop_partition", "wrong copy"),
    Case("marks-not-missed", "flush_redis", "wrong copy"),
    Case("wait-ignores-doubts", "drop_partition", "wrong copy"),
    Case("clone-not-refused", "run_on_clone", "clone"),
]
CASES = CHAOS_CASES + LIFE_CASES
