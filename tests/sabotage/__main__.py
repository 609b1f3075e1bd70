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
from tests.life import run as life
from tests.life import servers
from tests.life.moves import MOVES
from tests.sabotage.cases import CASES, LIFE_CASES, PLANS


def chaos(stack, seed, plan, directory, patch):
    """Each kind of violation that was found, with its count; and the lines that describe them."""
    verdict = Run(PLANS[plan], seed).judge(stack, take_snapshot(directory / "snapshot", patch), directory)
    return verdict.violations, list(violations(verdict))


def lifetime(stack, seed, plan, directory, patch):
    violation = life.Run(seed).judge(stack, directory, [[MOVES[name] for name in plan.split()]], patch)
    return ({violation.kind: 1}, [str(violation)]) if violation else ({}, [])


def attempt(checker, stack, seed, plan, case=None):
    """Whether the checker finds the case's violation, or without a case, none at all."""
    directory, began = Path(tempfile.mkdtemp(prefix="laneway-sabotage-")), time.monotonic()
    kinds, lines = checker(stack, seed, plan, directory, case and case.patch)
    right = case.violation in kinds if case else not kinds
    outcome = ("caught" if right else "MISSED") if case else ("clean" if right else "FAILED")
    found = ", ".join(f"{kind} ({count:,})" for kind, count in kinds.items())
    name = case.name if case else f"unpatched: {plan.split()[0] if checker is lifetime else plan}"
    print(f"{outcome:<7}{name:<35}{time.monotonic() - began:4.0f} s  {found}", flush=True)
    if right:
        shutil.rmtree(directory)
    else:
        print(*lines, f"The logs are in {directory}.", sep="\n", flush=True)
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
    clean = caught = 0
    for checker, make_stack in (chaos, private_stack), (lifetime, servers.private_stack):
        if its := [case for case in cases if (case in LIFE_CASES) == (checker is lifetime)]:
            with make_stack() as stack:
                for plan in dict.fromkeys(case.plan for case in its):
                    clean += attempt(checker, stack, arguments.seed, plan)
                caught += sum(attempt(checker, stack, arguments.seed, case.plan, case) for case in its)
    print(f"{caught} of {len(cases)} patches caught; {clean} of {len(plans)} unpatched runs clean")
    sys.exit(caught < len(cases) or clean < len(plans))


if __name__ == "__main__":
    main()
