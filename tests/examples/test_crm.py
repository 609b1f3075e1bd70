"""Runs the example's README."""

import os
import re
import shutil
import socket
import sys
from collections import Counter
from pathlib import Path

from tests.support.scripts import run_script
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
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    printed = run_script("".join(steps), folder, environment)

    shown = re.findall(r"^(?:\w+ \d|no row): .*\n", printed, re.MULTILINE)
    assert "".join(shown) == "".join(re.findall(r"```text\n(.*?)```", readme, re.DOTALL))
    # The lost reply is not logged. No write-back has caused a call.
    calls = Counter(re.findall(r'"(\w+) /(?:companies|contacts|deals)', (folder / "crm.log").read_text()))
    assert (calls["POST"], calls["PUT"], calls["DELETE"]) == (6, 7, 1)
