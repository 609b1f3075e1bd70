import argparse
import gc
import os
import sys
import time
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.simulator.seeds import run_seeds, world_of
from tests.simulator.stream_world import StreamWorld

CHUNK = 2000


def main():
    parser = argparse.ArgumentParser(description="Drive the lane rules through seeded faults.")
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--stream", action="store_true", help="the WAL relay, in place of the lane rules")
    arguments = parser.parse_args()
    make = StreamWorld if arguments.stream else world_of
    if arguments.replay is not None:
        world = make(arguments.replay, verbose=True)
        print(world.kind, world.policy)
        world.run()
        return
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    total, began = Counter(), time.monotonic()
    failed = []
    gc.freeze()  # Or every full collection walks all that was imported.
    gc.set_threshold(20_000)
    with Pool(arguments.processes) as pool:
        chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
        for done, (seen, failures) in enumerate(pool.imap(partial(run_seeds, make=make), chunks), 1):
            failed += failures
            print(*failures, sep="\n", end="\n" * bool(failures), flush=True)
            total += seen
            if done % 25 == 0:
                print(f"{done * CHUNK:,} seeds, {len(failed):,} failed", flush=True)
    print(f"{len(seeds) - len(failed):,} seeds passed in {time.monotonic() - began:.0f} s")
    for name, count in total.most_common():
        print(f"{count:>12,}  {name}")
    if failed:
        sys.exit("\n".join([*failed, f"{len(failed):,} of {len(seeds):,} seeds failed"]))


if __name__ == "__main__":
    main()
