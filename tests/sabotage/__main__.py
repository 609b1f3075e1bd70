import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.report import violations
from tests.chaos.run import Run
from tests.chaos.shop import private_stack
from tests.chaos.snapshot import take_snapshot
from tests.sabotage.cases import CASES, PLANS


def attempt(stack, seed, plan, case=None):
    """Whether the checker finds the case's violation, or without a case, none at all."""
    directory, began = Path(tempfile.mkdtemp(prefix="laneway-sabotage-")), time.monotonic()
    snapshot = take_snapshot(directory / "snapshot", case and case.patch)
    verdict = Run(PLANS[plan], seed).judge(stack, snapshot, directory)
    right = case.violation in verdict.violations if case else not verdict.violations
    outcome = ("caught" if right else "MISSED") if case else ("clean" if right else "FAILED")
    found = ", ".join(f"{kind} ({count:,})" for kind, count in verdict.violations.items())
    name = case.name if case else f"unpatched: {plan}"
    print(f"{outcome:<7}{name:<31}{time.monotonic() - began:4.0f} s  {found}", flush=True)
    if right:
        shutil.rmtree(directory)
    else:
        print(*violations(verdict), f"The logs are in {directory}.", sep="\n", flush=True)
    return right


def main():
    parser = argparse.ArgumentParser(description="Break the product, and see that the checker notices.")
    parser.add_argument("names", nargs="*", metavar="PATCH", help="default: all of them")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    known = [case.name for case in CASES]
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no patch {min(unknown)!r}; choose from: {', '.join(known)}")
    cases = [case for case in CASES if case.name in (arguments.names or known)]
    plans = dict.fromkeys(case.plan for case in cases)
    with private_stack() as stack:
        clean = sum(attempt(stack, arguments.seed, plan) for plan in plans)
        caught = sum(attempt(stack, arguments.seed, case.plan, case) for case in cases)
    print(f"{caught} of {len(cases)} patches caught; {clean} of {len(plans)} unpatched runs clean")
    sys.exit(caught < len(cases) or clean < len(plans))


if __name__ == "__main__":
    main()
