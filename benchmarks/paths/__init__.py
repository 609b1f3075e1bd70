"""One module for each path, named as its sink is. Its bare loop is the module of that name in loops/. It has:

SERVICES                              the stack's services that it needs, "postgres" and "kafka" among them
measure(site, contender, workload)    one trial, which raises unless the output is right

and, where the defaults do not suit it:

EVENTS                                the events in one trial, a multiple of 100
KEYS                                  the kinds of keys that it runs, such as ("distinct",)
MAX_MEGABYTES                         the worker's limit, for an engine that runs inside the worker
MIN_RATE                              the events a second that Laneway must reach, where no bare loop runs
more_fields(random)                   further fields for each payload, such as a vector
"""
