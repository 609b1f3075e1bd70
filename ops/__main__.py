"""`python -m laneway.ops` is the `laneway` command, for code that must start it under its own interpreter."""

from .cli import main

main()
