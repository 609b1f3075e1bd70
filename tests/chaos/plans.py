"""What a run does. The seed shuffles each track and drives every choice; the timing is the machine's own."""

from dataclasses import dataclass

WORKER_FAULTS = (
    *("kill_worker", "stop_worker", "freeze_worker", "kill_relay", "freeze_relay", "rebalance_storm"),
    *("kill_while_parking", "expel_while_parking", "kill_while_requeuing"),
)
NETWORK_FAULTS = (
    *(
        f"{how} {proxy}"
        for how in ("hang", "drop_replies")
        for proxy in ("redis", "reporting", "ledger", "source")
    ),
    *("delay_redis_write", "cut_off_commit"),
)
_DATABASES = ("kill postgres", "restart postgres", "kill redis", "restart redis")


@dataclass(frozen=True)
class Phase:
    """It lasts until every fault has struck and that many more events are committed."""

    relay: str
    events: int
    tracks: tuple[tuple[str, ...], ...] = ()
    """They run side by side, each one fault at a time."""


@dataclass(frozen=True)
class Plan:
    phases: tuple[Phase, ...]
    events_per_second: int = 500
    poison_share: float = 0.15
    calm_seconds: float = 1
    """The longest pause between the faults of a track."""
    claims: tuple[str, ...] = ()
    """Figures that must not be zero."""


CLAIMS = (
    *("rollbacks", "late commits", "unanswered commits", "deletes", "wide lanes", "changes of lane"),
    *("poison events", "strict: filtered", "cache: dead letters", "reporting: dead letters healed"),
    *("strict: dead letters requeued", "strict: dead letters discarded", "backfilled rows"),
)

SHORT = Plan(
    (
        Phase(
            "builtin",
            2000,
            (
                ("kill_relay", "expel_while_parking", "kill_while_requeuing"),
                (
                    "drop_replies redis",
                    "hang reporting",
                    "drop_replies ledger",
                    "cut_off_commit",
                    "kill redis",
                ),
                ("backfill reporting",),
            ),
        ),
        Phase(
            "debezium",
            2000,
            (("kill_while_parking", "freeze_worker"), ("delay_redis_write", "kill postgres")),
        ),
    ),
    events_per_second=200,
    claims=CLAIMS,
)


def _long_phase(relay, backfilled, *servers):
    workers = (*WORKER_FAULTS, "kill_worker", "kill_relay", "kill_while_parking", "rebalance_storm")
    network = (*NETWORK_FAULTS * 3, "cut_off_commit", "cut_off_commit")
    return Phase(relay, 250_000, (workers, network, (*_DATABASES, *servers), (f"backfill {backfilled}",)))


LONG = Plan(
    (
        _long_phase("builtin", "cache", "kill kafka", "kill_relay_while_sending", "freeze kafka"),
        _long_phase("debezium", "strict", "restart kafka", "kill connect", "freeze connect"),
        _long_phase("builtin", "reporting", "blackout", "kill_relay_while_sending"),
        _long_phase("debezium", "cache", "kill kafka", "restart connect"),
    ),
    events_per_second=1400,
    poison_share=0.03,
    calm_seconds=2,
    claims=(
        *CLAIMS,
        *("repeated in the topic", "unanswered commits that took effect", "cache: dead letters healed"),
        "reporting: healed ahead of their turn",
    ),
)
PLANS = {"short": SHORT, "long": LONG}
