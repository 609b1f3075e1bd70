"""One module for each path. It is found by its name, and has:

SERVICES                              the stack's services that it needs
measure(site, contender, workload)    one trial, which raises unless the output is right
"""
