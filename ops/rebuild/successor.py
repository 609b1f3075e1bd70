"""The target that fills a rebuild's new destinations. No file has it, and it runs in this process alone."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

from ...runtime.errors import ConfigError, LanewayError, describe
from ...runtime.waiting import until
from ...schemas.commands import Refusal, Selection
from ...schemas.config import Config
from ...sinks.base import Failure
from ...sinks.managing import Managing
from ...sinks.routing import router_of
from ...streams import ledger as ledgers
from ...streams.barriers.barrier import Barrier
from ...streams.doubts.remedies import waits_for
from ...streams.doubts.store import REBUILT, open_doubt, read_doubts
from ...streams.doubts.wait import Truth
from ...streams.jobs import Job, Jobs
from ...streams.ledger import dead_letters
from ...streams.ledger.commands import order
from ...streams.ledger.reports import halt_of, read_reports
from ...streams.origins.sinks import sinks_of
from ...streams.topics.offsets import Offsets
from ..removal import TargetRemoval
from ..worker import Ending, run_worker

#: A killed process stays in its consumer group until its session ends.
LEAVING_SECONDS = 90.0
#: Between looks at the progress, and between the times that it says what it waits for.
LOOK_SECONDS, LOOKS_PER_LINE = 1.0, 30


class Successor:
    def __init__(self, config: Config, target: str, name: str, types: Sequence[str], rate: int) -> None:
        self._live_config, self._live, self._name = config, target, f"{target[:49]}.{name}"
        table = {key: value for key, value in config.written(target).items() if key != "reconcile"}
        own = {"types": list(types), "repair_rate": rate, "on_change": "repair", "on_removal": "remove"}
        self._config = config.with_target(self._name, table | own)
        self._config.successors[self._name] = name
        self._stop, self._ended = threading.Event(), Future[Ending]()

    def create(self) -> None:
        """Its destinations, if they are managed."""
        with closing(sinks_of(self._config, self._name)()) as sink:
            if isinstance(router := router_of(sink), Managing):
                try:
                    router.open()
                except Failure as failure:
                    raise LanewayError(f"the new destination cannot be made: {describe(failure)}") from None
                for obstacle in router.obstacles.values():
                    raise LanewayError(f"the new destination cannot be made: {obstacle.problem}")

    @contextmanager
    def running(self) -> Iterator[None]:
        """It starts where the live target stands, and so knows each delete that this has yet to read."""
        config, name = self._config, self._name
        offsets = Offsets(config, name)
        topic = offsets.topic()
        positions = {n: at.offset for n, at in offsets.committed(self._live, topic).items()}
        if positions and not (offsets.source or offsets.committed(name, topic) or offsets.members(name)):
            offsets.move(name, topic, positions)
        with closing(ledgers.connect(config)) as ledger, suppress(Refusal):
            order(config, ledger, "requeue", name, "a rebuild")
        threading.Thread(target=self._work, name="successor", daemon=True).start()
        try:
            yield
        finally:
            self.stop()

    def stop(self) -> None:
        self._stop.set()
        self._ended.exception()

    def settle(self, say: Callable[[str], None], watch: Callable[[Job], None]) -> None:
        """Until `laneway wait` would succeed for it."""
        config, looks = self._config, 0
        with closing(Truth(config, [self._name])) as truth, Jobs(config) as jobs:
            while obstacles := truth.wait(LOOK_SECONDS):
                job = self._attend(jobs)
                if job:
                    watch(job)
                elif (looks := looks + 1) % LOOKS_PER_LINE == 0:
                    say(f"Waiting: {obstacles[0].reason}")

    def compare(self) -> None:
        with closing(ledgers.connect(self._config)) as ledger:
            open_doubt(ledger, self._config, self._name, REBUILT, "it has yet to be compared")

    def catch_up(self, seconds: float) -> None:
        with closing(Barrier(self._config, [self._name])) as barrier:
            for obstacle in barrier.wait(seconds):
                raise self._unfinished(obstacle.reason)

    def forget(self) -> None:
        offsets = Offsets(self._config, self._name)
        until(lambda: not offsets.members(self._name), LEAVING_SECONDS, 0.5)
        try:
            removal = TargetRemoval(self._live_config, self._name)
        except ConfigError:  # It never ran.
            offsets.forget(self._name)
        else:
            removal.carry_out()

    def _work(self) -> None:
        try:
            self._ended.set_result(run_worker(self._config, ["lanes"], [self._name], stop=self._stop))
        except BaseException as error:
            self._ended.set_exception(error)

    def _attend(self, jobs: Jobs) -> Job | None:
        """Raises where waiting cannot help. Returns the repair that is under way."""
        config, name = self._config, self._name
        with closing(ledgers.connect(config)) as ledger:
            if self._ended.done():
                self._ended.result()
                halt = halt_of(read_reports(ledger, config, name))
                raise self._unfinished((halt and halt.detail) or "its worker has ended")
            doubts = read_doubts(ledger, config, [name])
            for doubt in doubts:
                if needs := waits_for(config, doubt):
                    raise self._unfinished(f"for '{doubt.type}', {doubt.detail}; {needs.partition(';')[0]}")
            for row in () if doubts else dead_letters.groups(config, ledger, Selection(target=name), 1):
                raise self._unfinished(f"it refuses {row['total']} record(s): {row['error']}")
        with suppress(LanewayError):  # It may have been acknowledged since.
            return next((jobs.get(doubt.repair) for doubt in doubts if doubt.repair), None)
        return None

    def _unfinished(self, reason: str) -> LanewayError:
        command = f"laneway rebuild --target {self._live}"
        return LanewayError(
            f"the new destination is not ready: {reason}. Readers still get the former one. Once that is "
            f"corrected, `{command}` goes on, and `{command} --cancel` drops the new one"
        )
