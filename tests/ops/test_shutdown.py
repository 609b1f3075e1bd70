import subprocess
import sys

#: A part that blocks in a C call without releasing the GIL, so that no Python code can end the process.
DEADLOCKED = """
import ctypes, os, signal
from laneway.ops import worker

def deadlock(stop):
    os.kill(os.getpid(), signal.SIGTERM)
    stop.wait()
    while ctypes.PyDLL(None).sleep(600):
        pass

worker.SHUTDOWN_SECONDS = 0.5
worker._parts = lambda *_: ({"stuck": deadlock}, {})
worker.run_worker(None, [], [])
"""


def test_a_worker_ends_even_if_a_library_holds_the_interpreter():
    done = subprocess.run([sys.executable, "-c", DEADLOCKED], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "in deadlock" in done.stderr
