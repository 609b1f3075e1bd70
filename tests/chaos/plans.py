"""What a run does. The seed shuffles each track and drives every choice; the timing is the machine's own."""

from dataclasses import dataclass, replace

WORKER_FAULTS = (
    *("kill_worker", "stop_worker", "freeze_worker", "kill_relay", "freeze_relay", "rebalance_storm"),
    *("kill_while_parking", "expel_while_parking", "kill_while_requeuing"),
)
EFFECT_FAULTS = ("kill_while_checkpointing", "kill_while_calling", "kill_while_storing")
WAL_FAULTS = ("kill_while_settling", "expel_while_settling", "cut_stream")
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
    idle_rate: int = 100
    """Events a second once a phase has its share."""
    poison_share: float = 0.15
    """Of statements."""
    shapes: tuple[int, int, int, int] = (15, 30, 52, 3)
    """The weights of transactions that are bulk, spread over lanes, on a few hot lanes, or committed late."""
    contact_share: float = 0.2
    """Of transactions. Contacts go to the effect target alone."""
    mishap_share: float = 0.02
    """Of its calls: those that the API fails in some way, most of them by losing the reply."""
    least_contacts: int = 1
    """How many the API must have created by the end."""
    calm_seconds: float = 1
    """The longest pause between the faults of a track."""
    calls_between: int = 0
    """After it, a track also gives the effect target some time to make this many calls."""
    claims: tuple[str, ...] = ()
    """Figures that must not be zero."""
    cluster: bool = False
    """Whether it runs on three brokers and a standby."""


CLAIMS = (
    *("rollbacks", "late commits", "unanswered commits", "deletes", "wide lanes", "changes of lane"),
    *("poison events", "strict: filtered", "cache: dead letters", "reporting: dead letters healed"),
    *("strict: dead letters requeued", "strict: dead letters discarded", "backfilled rows"),
)

SHORT = Plan(
    (
        Phase(
            "builtin",
            1400,
            (
                ("kill_relay", "expel_while_parking"),
                ("drop_replies redis", "hang reporting", "kill redis"),
                ("backfill reporting",),
            ),
        ),
        Phase(
            "wal",
            1400,
            (
                ("kill_while_settling", "kill_while_requeuing"),
                ("drop_replies ledger", "cut_off_commit", "kill postgres"),
                ("backfill strict",),
            ),
        ),
        Phase(
            "debezium",
            1400,
            (("kill_while_parking", "freeze_worker"), ("delay_redis_write", "kill_while_calling")),
        ),
    ),
    events_per_second=200,
    claims=CLAIMS,
)


def _long_phase(relay, backfilled, *servers):
    workers = (*WORKER_FAULTS, "kill_worker", "kill_relay", "kill_while_parking", "rebalance_storm")
    network = (*NETWORK_FAULTS * 3, "cut_off_commit", "cut_off_commit")
    workers += EFFECT_FAULTS + WAL_FAULTS * (relay == "wal")
    return Phase(relay, 250_000, (workers, network, (*_DATABASES, *servers), (f"backfill {backfilled}",)))


LONG = Plan(
    (
        _long_phase("wal", "strict", "kill kafka", "kill_relay_while_sending", "freeze kafka"),
        _long_phase("builtin", "cache", "kill kafka", "kill_relay_while_sending", "freeze kafka"),
        _long_phase("debezium", "strict", "restart kafka", "kill connect", "freeze connect"),
        _long_phase("wal", "reporting", "blackout", "restart kafka"),
        _long_phase("debezium", "cache", "kill kafka", "restart connect"),
        _long_phase("builtin", "reporting", "blackout", "kill_relay_while_sending"),
    ),
    events_per_second=1400,
    poison_share=0.03,
    mishap_share=0.01,
    calm_seconds=2,
    claims=(
        *CLAIMS,
        *("repeated in the topic", "unanswered commits that took effect", "cache: dead letters healed"),
        "reporting: healed ahead of their turn",
        *("lost replies", "creates found by a lookup", "resolved as applied", "resolved as not applied"),
    ),
)
WAL = replace(
    LONG,
    phases=(
        _long_phase("wal", "cache", "kill kafka", "kill_relay_while_sending", "freeze kafka"),
        _long_phase("wal", "strict", "restart kafka", "kill postgres", "freeze kafka"),
        _long_phase("wal", "reporting", "blackout", "kill_relay_while_sending"),
        _long_phase("wal", "cache", "kill kafka", "kill postgres"),
    ),
)

_KILLS = (*EFFECT_FAULTS * 8, "kill_worker", "kill_worker")
EFFECTS = Plan(
    (Phase("builtin", 22_000, (_KILLS, _KILLS, ("drop_replies ledger",) * 3)),),
    events_per_second=100,
    idle_rate=15,
    poison_share=0.01,
    contact_share=1,
    least_contacts=10_000,
    calls_between=500,
    claims=(
        *("changes of lane", "crm: updates", "crm: deletes", "lost replies", "creates found by a lookup"),
        *("resolved as applied", "resolved as applied, with a remote id", "resolved as not applied"),
    ),
)

_FILLS = tuple((f"backfill {target}",) * 5 for target in ("cache", "reporting", "strict"))
BACKFILLS = Plan(
    (Phase("builtin", 10_000, _FILLS),),
    events_per_second=150,
    contact_share=0.02,
    calm_seconds=10,
    claims=("backfilled rows", "backfilled rows that were parked"),
)

_OF_A_CLUSTER = ("rolling_restart", "kill_leader", "kill_coordinator", "kill_controller", "promote_standby")
CLUSTER = Plan(
    tuple(Phase(relay, 3000, (_OF_A_CLUSTER,)) for relay in ("builtin", "wal", "debezium")),
    events_per_second=60,
    idle_rate=60,
    poison_share=0.03,
    shapes=(0, 45, 52, 3),
    cluster=True,
)
PLANS = {
    "short": SHORT,
    "long": LONG,
    "wal": WAL,
    "effects": EFFECTS,
    "backfills": BACKFILLS,
    "cluster": CLUSTER,
}
