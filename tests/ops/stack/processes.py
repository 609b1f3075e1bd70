"""Finds a stack's processes without asking the stack."""

from contextlib import suppress
from pathlib import Path

import psutil


def working_in(directory):
    """Every server, and every child of one, has its working directory inside the stack's."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(Path(directory).resolve()):
                found.append(process)
    return found
