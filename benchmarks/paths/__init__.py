"""One module for each path, mostly named as its sink is. Its bare loop has that name in loops/. It has:

SERVICES                              the stack's services that it needs, "postgres" and "kafka" among them
measure(site, contender, workload)    one trial, which raises unless the output is right

and, where the defaults do not suit it:

EVENTS                                the events in one trial, a multiple of 100
KEYS                                  the kinds of keys that it runs, such as ("distinct",)
SIZES                                 the payloads' bytes; the later ones run with distinct keys only
TARGETS                               by peer, the least ratio of Laneway's rate to that peer's
MAX_CPU_MICROSECONDS                  the worker's limit for an event of the first size
MAX_MEGABYTES                         the worker's limit, for an engine that runs inside the worker
MIN_RATE                              the events a second that Laneway must reach, where no bare loop runs
more_fields(random)                   further fields for each payload, such as a vector
"""
