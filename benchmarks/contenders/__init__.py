"""One module for each contender. It is found by its name, and has:

PATHS           the paths that it runs
install()       fetches what it needs, and returns the version to report
command(job)    the command line of its worker, which must commit an offset only after writing its event
JVM             optional: true if it needs a long warm-up
"""
