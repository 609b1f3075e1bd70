"""A seeded simulator that drives the real lane rules through faults, with no I/O.

python -m tests.simulator --seeds 1000000      run many
python -m tests.simulator --replay 4711        print every step of one
"""
