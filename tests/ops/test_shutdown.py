import shutil
import subprocess
import sys

import psutil
import pytest

from tests.support.launcher import LANEWAY

#: A part that blocks in a C call without releasing the GIL, so that no Python code can end the process.
DEADLOCKED = """
import ctypes, os, signal
from laneway.ops import worker
from laneway.schemas.config import Config

def deadlock(stop):
    os.kill(os.getpid(), signal.SIGTERM)
    stop.wait()
    while ctypes.PyDLL(None).sleep(600):
        pass

worker.SHUTDOWN_SECONDS = 0.5
worker._parts = lambda *_: ({"stuck": deadlock}, {})
worker.run_worker(Config({"name": "shop"}), [], [])
"""


def test_a_worker_ends_even_if_a_library_holds_the_interpreter():
    done = subprocess.run([sys.executable, "-c", DEADLOCKED], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "in deadlock" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "sign", "code"),
    [(["console", "--listen=0"], "is at http", 0), (["status", "--watch"], "outbox:", 143)],
)
def test_a_command_ends_on_sigterm_as_a_containers_first_process(shop, arguments, sign, code):
    shop.init().save()
    first = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*first, "true"]).returncode:
        pytest.skip("this machine gives no PID namespaces")
    command = [*first, *LANEWAY, *arguments]
    with subprocess.Popen(command, env=shop.environment, stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert any(sign in line for line in parent.stdout)
            [process] = psutil.Process(parent.pid).children()
            process.terminate()
            assert parent.wait(30) == code
        finally:
            parent.kill()
