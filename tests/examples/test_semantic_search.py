"""Runs the example's README. The first run downloads the model, by the caller's HF_* variables."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.scripts import run_script
from tests.test_imports import ROOT

EXAMPLE = ROOT / "examples" / "semantic_search"


def test_the_readme(shop, kafka, tmp_path):
    preparation, *steps = re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)
    # The suite's own environment and servers stand in for the first block.
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert re.search(r"pip install '\.\[(.*)\]'", preparation)[1] in extras
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("data"))
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DATABASE_URL": shop.source,
        "KAFKA_BOOTSTRAP_SERVERS": kafka,
        "SEARCH_NAME": shop.name,
    }
    environment.pop("LANEWAY_CONFIG", None)
    script = "".join(steps)
    printed = run_script(script, folder, environment)

    hits = re.findall(r"^[ -]\d\.\d\d  (.*)", printed, re.MULTILINE)
    before, after = hits[:3], hits[3:]
    assert [before[0], after[0]] == re.findall(r"# first: (.*)", script)
    assert after == ["Brewing coffee", "Delivery times"]


def test_the_model_can_be_a_folder(tmp_path):
    program = (
        "import embedding; print(embedding.model_file('tokenizer.json'), len(embedding.embed('a ' * 999)))"
    )

    def run(**variables):
        command = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(
            command, cwd=EXAMPLE, env={**os.environ, **variables}, text=True
        ).split()

    downloaded, _ = run()
    (tmp_path / "model").symlink_to(Path(downloaded).parent)
    found = run(EMBEDDING_MODEL=str(tmp_path / "model"), HF_HOME=str(tmp_path / "empty"))
    assert found == [str(tmp_path / "model" / "tokenizer.json"), "384"]
