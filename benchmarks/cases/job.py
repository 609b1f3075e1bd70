"""Times a job's command from outside, without the start of its interpreter."""

import resource
import subprocess
import time
from contextlib import suppress

import psutil

from benchmarks.cases.shop import PATIENCE_SECONDS
from benchmarks.trial import Result
from benchmarks.worker import cpu_seconds, largest_peak_bytes
from laneway.ops.stack.process import failure
from laneway.streams.jobs import Jobs
from tests.support.launcher import LANEWAY, kill

POLL_SECONDS, MEMORY_SECONDS = 0.01, 0.25


def run(shop, relay, command, target, rows):
    """From the job's creation to its end. The relay's CPU counts too. Gives what it printed as well."""
    id, log, printed = f"{command}-{target}", shop.directory / "job.log", shop.directory / "job.json"
    arguments = [*LANEWAY, command, f"--target={target}", f"--id={id}", "--json"]
    with Jobs(shop.config) as jobs, printed.open("w") as out, log.open("w") as err:
        process = subprocess.Popen(
            arguments, env=shop.environment, stdout=out, stderr=err, start_new_session=True
        )
        try:
            while id not in jobs.ids():
                if process.poll() is not None:
                    raise failure(f"`laneway {command}` started no job.", log)
                time.sleep(POLL_SECONDS)
            started = time.perf_counter()
            before = _reaped() + cpu_seconds(process.pid) + cpu_seconds(relay)
            peak, looked = 0, 0
            while jobs.get(id).state == "active" and process.poll() is None:
                if (now := time.perf_counter()) - started > PATIENCE_SECONDS:
                    raise failure(f"`laneway {command}` did not end.", log)
                if now - looked > MEMORY_SECONDS:
                    peak, looked = max(peak, _peak(process)), now
                time.sleep(POLL_SECONDS)
            seconds, peak = time.perf_counter() - started, max(peak, _peak(process))
            if process.wait(PATIENCE_SECONDS):
                raise failure(f"`laneway {command}` failed: {printed.read_text()}", log)
        finally:
            kill(process)
    return Result(rows, seconds, _reaped() + cpu_seconds(relay) - before, peak), printed.read_text()


def _reaped():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _peak(process):
    with suppress(psutil.NoSuchProcess):
        return largest_peak_bytes(process.pid)
    return 0
