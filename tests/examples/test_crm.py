"""Runs the example's README."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.test_imports import ROOT

EXAMPLE = ROOT / "examples" / "crm"


def test_the_readme(shop, kafka, tmp_path):
    readme = (EXAMPLE / "README.md").read_text()
    # The suite's own environment and servers stand in for the first block.
    _, *steps = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DATABASE_URL": shop.source,
        "KAFKA_BOOTSTRAP_SERVERS": kafka,
        "CRM_NAME": shop.name,
        "CRM_URL": f"http://127.0.0.1:{port}",
    }
    environment.pop("LANEWAY_CONFIG", None)
    folder, log = shutil.copytree(EXAMPLE, tmp_path / "example"), tmp_path / "output"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", "".join(steps)],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(280) == 0, log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()

    shown = re.findall(r"^(?:\w+ \d|no row): .*\n", log.read_text(), re.MULTILINE)
    assert "".join(shown) == "".join(re.findall(r"```text\n(.*?)```", readme, re.DOTALL))
    # The lost reply is not logged. No write-back has caused a call.
    calls = Counter(re.findall(r'"(\w+) /(?:companies|contacts|deals)', (folder / "crm.log").read_text()))
    assert (calls["POST"], calls["PUT"], calls["DELETE"]) == (6, 7, 1)
