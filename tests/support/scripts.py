"""Runs the shell commands of a page as its reader would."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress


def run_script(script, directory, environment):
    """Returns what it printed. Whatever it started in the background is ended."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            output.seek(0)
            print(printed := output.read())
    assert process.returncode == 0
    return printed
