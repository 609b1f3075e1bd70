import argparse
import secrets
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from laneway.ops.stack.registry import CLUSTER
from tests.chaos.cluster import ClusterRun
from tests.chaos.plans import PLANS
from tests.chaos.report import report
from tests.chaos.run import Run
from tests.chaos.shop import private_stack
from tests.chaos.snapshot import take_snapshot


def main():
    parser = argparse.ArgumentParser(
        description="Drive a private stack through faults, and check the promises."
    )
    parser.add_argument("plan", choices=PLANS, nargs="?", default="long")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--relay", help="run only the plan's phases under this relay")
    parser.add_argument("--keep", action="store_true", help="keep the logs even if the run passes")
    arguments = parser.parse_args()
    plan = PLANS[arguments.plan]
    phases = tuple(phase for phase in plan.phases if arguments.relay in (None, phase.relay))
    if not phases:
        parser.error(f"the plan {arguments.plan} has no phase under {arguments.relay!r}")
    plan = replace(plan, phases=phases)
    directory, began = Path(tempfile.mkdtemp(prefix="laneway-chaos-")), time.monotonic()

    def say(line):
        print(f"{time.monotonic() - began:6.0f} s  {line}\n", end="", flush=True)

    say(f"{time.strftime('%X')}, seed {arguments.seed}, logs in {directory}")
    run = (ClusterRun if plan.cluster else Run)(plan, arguments.seed, say)
    with private_stack(*(CLUSTER if plan.cluster else ())) as stack:
        try:
            verdict = run.judge(stack, take_snapshot(directory / "snapshot"), directory)
        finally:
            for log in stack.directory.glob("*/*.log"):
                shutil.copy(log, directory / f"{log.parent.name}-{log.name}")
    say("done")
    print(report(run.faults, verdict))
    if verdict.violations:
        sys.exit(f"The logs and the evidence are in {directory}. The seed was {arguments.seed}.")
    if not arguments.keep:
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
