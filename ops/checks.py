"""`laneway check`: every assumption, as probes that each start once those they depend on have passed."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import psycopg
from confluent_kafka import KafkaException

from ..outbox.capture import install as outbox
from ..outbox.capture.patterns import matched
from ..outbox.relays import health
from ..runtime import kafka
from ..runtime.errors import ConfigError, LanewayError, MissingVariable, describe
from ..runtime.postgres import complaint, connect
from ..schemas.config import Config
from ..sinks.base import Failure
from ..streams import ledger
from ..streams.ledger.reports import halt_of, read_reports
from ..streams.reports.doubts import read_shown
from ..streams.sources.decoder import SourceDecoder
from ..streams.topics.continuity import incomparable_in
from ..streams.topics.topic import EventsTopic
from .requirements import require_ledger, try_kafka
from .target_checks import Types, check_target
from .topics import verify_topics

#: For a probe whose own timeouts do not end it.
PROBE_SECONDS = 15.0
Result = TypeVar("Result")
Verdict = Literal["ok", "warning", "failed", "skipped"]


class Finding(NamedTuple):
    subject: str
    verdict: Verdict
    messages: Sequence[str] = ()
    misconfigured: bool = False


class _Probe(NamedTuple):
    subject: str
    run: Callable[[], Sequence[str] | None]
    """Raises, or returns warnings."""
    needs: Sequence[str] = ()
    ready: Callable[[], bool] | None = None
    """Whether it can run although one of those has failed. It may wait."""


def run_checks(config: Config) -> Iterator[Finding]:
    """In a fixed order, each as soon as it is known."""
    findings: dict[str, Future[Finding]] = {}
    if config.capture:  # Nothing else can be judged without the types.
        yield (tables := _judge(config, _Probe("tables", lambda: _tables(config))))
        if tables.verdict == "failed":
            return
        config = config if config.tables else matched(config).config

    def judge(probe: _Probe) -> Finding:
        for need in () if probe.ready and probe.ready() else probe.needs:
            if findings[need].result().verdict in ("failed", "skipped"):
                return Finding(probe.subject, "skipped", [f"needs {need}"])
        return _judge(config, probe)

    for probe in _probes(config):
        findings[probe.subject] = _started(partial(judge, probe))
    for finding in findings.values():
        yield finding.result()


def _probes(config: Config) -> Iterator[_Probe]:
    # A type that is wrong or has changed fails the first two, and stands in the way of nothing else.
    reachable = _attempt(partial(_reachable, config), False)
    installed = _attempt(partial(_installed, config), False)
    types = _attempt(partial(Types.read, config), Types.declared(config))
    yield _Probe("source", partial(outbox.examine, config))
    yield _Probe("outbox", partial(outbox.verify, config), ["source"], reachable)
    yield _Probe("capture", partial(health.check_capture, config), ["outbox"], installed)
    yield _Probe("replication", partial(health.check_replication, config), ["outbox"], installed)
    if _may_use_debezium(config):
        yield _Probe("connector", partial(health.check_connector, config))
    yield _Probe("relay", partial(health.check_flow, config), ["outbox"], installed)
    if any(each.query for each in config.types.values()):
        yield _Probe("documents", partial(health.check_documents, config), ["outbox"], installed)
    yield _Probe("ledger", partial(_ledger, config))
    yield _Probe("changes", partial(_changes, config), ["outbox"])
    yield _Probe("topics", partial(verify_topics, config))
    yield _Probe("kafka", partial(try_kafka, config), ["topics"])
    for target in config.target_names:
        yield _target_probe(config, target, types)
    for source in config.sources:
        yield _Probe(f"source {source}", partial(_foreign_topic, config, source), ["ledger"])


def _target_probe(config: Config, target: str, types: Callable[[], Types]) -> _Probe:
    """A table's primary key is known to the source only."""
    return _Probe(
        f"target {target}",
        lambda: check_target(config, target, types()),
        ["source"],
        lambda: types().cover(config, target),
    )


def _attempt(work: Callable[[], Result], otherwise: Result) -> Callable[[], Result]:
    """Start what several probes wait for. Its failure is some probe's to report."""
    future, deadline = _started(work), time.monotonic() + PROBE_SECONDS

    def result() -> Result:
        try:
            return future.result(max(0, deadline - time.monotonic()))
        except Exception:
            return otherwise

    return result


def _tables(config: Config) -> list[str]:
    found = matched(config)
    new = [
        it.table for name, it in found.config.tables.items() if config.tables and name not in config.tables
    ]
    return [*found.left_out, *(f"{table} stays in the database until `laneway init`" for table in new)]


def _reachable(config: Config) -> bool:
    with connect(config.source_dsn, "check"):
        return True


def _installed(config: Config) -> bool:
    with connect(config.source_dsn, "check") as connection:
        outbox.verify_schema(connection, config)
    return True


def _may_use_debezium(config: Config) -> bool:
    try:
        return config.relay.kind == "debezium" and config.relay.managed
    except MissingVariable:  # The probe reports it.
        return True


def _judge(config: Config, probe: _Probe) -> Finding:
    failed = partial(Finding, probe.subject, "failed")
    future = _started(probe.run)
    try:
        error = future.exception(PROBE_SECONDS)
    except TimeoutError:
        return failed(
            [f"no answer in {PROBE_SECONDS:g} s; check the server's load, its locks and the network"]
        )
    match error:
        case None:
            warnings = [describe(each) for each in future.result() or ()]
            return Finding(probe.subject, "warning" if warnings else "ok", warnings)
        case ConfigError():
            return failed([describe(error)], not isinstance(error, MissingVariable))
        case psycopg.OperationalError():
            return failed([f"{describe(error).rstrip('.?')}; check that Postgres runs, and the dsn"])
        case psycopg.Error():
            return failed([f"Postgres: {complaint(error)}"])
        case KafkaException():
            return failed([describe(kafka.unreachable(config, error))])
        case LanewayError() | Failure():
            return failed([describe(error)])
        case _:  # Perhaps a bug in someone's sink. The other findings still count.
            return failed([f"{type(error).__name__}: {describe(error)}"])


def _started(work: Callable[[], Result]) -> Future[Result]:
    """On a daemon thread, unlike an executor's, so that a probe that hangs cannot keep the process alive."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _ledger(config: Config) -> list[str]:
    """A halt is only a warning: its record stays until a worker runs, which a failed check might prevent."""
    require_ledger(config)
    with closing(ledger.connect(config, timeout=10)) as connection:
        if connection.execute("SHOW transaction_read_only").fetchone() == ("on",):
            raise LanewayError("the ledger's database is read-only; point its dsn at the primary")
        halts = {name: halt_of(read_reports(connection, config, name)) for name in config.target_names}
    return [f"the target {name} has halted: {halt.detail}" for name, halt in halts.items() if halt]


def _changes(config: Config) -> list[str]:
    doubts, trouble = read_shown(config)
    if trouble:
        raise trouble
    return [f"the target {name}: {doubt}" for name, its in doubts.items() for doubt in its]


def _foreign_topic(config: Config, name: str) -> list[str]:
    source = config.sources[name]
    if not (targets := [each for each in config.target_names if config.source_of(each) == name]):
        return [f'no target reads it; give one types = ["{name}"]']
    topic = EventsTopic(config, targets[0]).topic()
    SourceDecoder(config, targets[0], topic.partitions).close()  # It loads the schema files.
    with closing(ledger.connect(config, timeout=10)) as connection:
        for target in targets:
            reports = read_reports(connection, config, target).values()
            if reason := incomparable_in(config, target, topic, reports):
                raise LanewayError(f"the target {target}: {reason}")
    if source.format == "debezium" and source.remember:
        settings = EventsTopic(config, targets[0]).settings()
        if "compact" in settings.get("cleanup.policy", ""):
            return [
                f"{source.topic} is compacted, so a target that is new or behind parks rows with large "
                "values; give the table REPLICA IDENTITY FULL, and set remember = false"
            ]
    return []
