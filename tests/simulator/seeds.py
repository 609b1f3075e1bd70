"""Which world a seed stands for."""

from collections import Counter

from tests.simulator.effect_world import EffectWorld
from tests.simulator.world import World


def world_of(seed, **options):
    return (EffectWorld if seed % 3 == 2 else World)(seed, **options)


def run_seeds(seeds, make=world_of):
    """What happened in all of them, and a line for each that failed."""
    seen, failures = Counter(), []
    for seed in seeds:
        try:
            seen.update(make(seed).run())
        except Exception as error:
            option = " --stream" * (make is not world_of)
            failures.append(f"{error!r}; replay it with: python -m tests.simulator{option} --replay {seed}")
    return seen, failures
