import argparse
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.life.moves import MOVES, kind_of
from tests.life.run import Run, drawn_rounds
from tests.life.servers import private_stack


def moves_named(text):
    if unknown := set(text.split(",")) - set(MOVES):
        raise argparse.ArgumentTypeError(f"no move {min(unknown)!r}; choose from: {', '.join(MOVES)}")
    return [MOVES[name] for name in text.split(",")]


def report(run):
    kinds = Counter()
    moves = {name: move for name, move in MOVES.items() if move in run.weights or run.moves[move]}
    for move in moves.values():
        kinds[kind_of(move)] += run.moves[move]
    for kind, total in kinds.items():
        its = (f"{name} {run.moves[move]}" for name, move in moves.items() if kind_of(move) == kind)
        yield f"{total:>9,}  {kind}: {', '.join(its)}"
    yield ""
    for name, count in sorted(run.figures.items()):
        yield f"{count:>9,}  {name}"


def main():
    parser = argparse.ArgumentParser(description="Change a deployment's world, and check its copies.")
    parser.add_argument(
        "rounds",
        nargs="*",
        type=moves_named,
        metavar="MOVE,...",
        help="these moves, with a check after each list",
    )
    parser.add_argument("--moves", type=int, default=1000, help="how many to draw otherwise")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--relay", choices=["builtin", "debezium", "wal"], default="builtin")
    parser.add_argument("--keep", action="store_true", help="keep the logs even if the run passes")
    arguments = parser.parse_args()
    directory, began = Path(tempfile.mkdtemp(prefix="laneway-life-")), time.monotonic()

    def say(line):
        print(f"{time.strftime('%X')} {line}", flush=True)

    say(f"seed {arguments.seed}, logs in {directory}")
    run = Run(arguments.seed, arguments.relay, say)
    with private_stack(arguments.relay) as stack:
        try:
            violation = run.judge(
                stack, directory, arguments.rounds or drawn_rounds(arguments.seed, arguments.moves)
            )
        finally:
            for log in stack.directory.glob("*/*.log"):
                shutil.copy(log, directory / f"{log.parent.name}-{log.name}")
    print(*report(run), sep="\n")
    print(f"{run.moves.total():,} moves in {time.monotonic() - began:.0f} s: {violation or 'no violation'}")
    if violation:
        sys.exit(f"The logs are in {directory}. The seed was {arguments.seed}.")
    if not arguments.keep:
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
