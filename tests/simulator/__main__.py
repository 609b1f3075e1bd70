import argparse
import os
import sys
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulator.world import World, run_seeds

CHUNK = 2000


def main():
    parser = argparse.ArgumentParser(description="Drive the lane rules through seeded faults.")
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=int, metavar="SEED")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        world = World(arguments.replay, verbose=True)
        print(world.kind, world.policy)
        world.run()
        return
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    total, began = Counter(), time.monotonic()
    with Pool(arguments.processes) as pool:
        chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
        for done, (seen, failures) in enumerate(pool.imap(run_seeds, chunks), 1):
            if failures:
                sys.exit("\n".join([*failures[:10], f"{len(failures)} of the last {CHUNK} seeds failed"]))
            total += seen
            if done % 25 == 0:
                print(f"{done * CHUNK:,} seeds", flush=True)
    print(f"{len(seeds):,} seeds passed in {time.monotonic() - began:.0f} s")
    for name, count in total.most_common():
        print(f"{count:>12,}  {name}")


if __name__ == "__main__":
    main()
