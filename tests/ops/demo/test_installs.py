"""The demo from start to end, as installed from a wheel and from git."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from laneway.ops.demo.run import THINGS_TO_TRY
from laneway.ops.stack.postgres import Postgres
from laneway.ops.stack.redis import Redis
from tests.ops.demo.conftest import Home
from tests.support.scripts import run_script
from tests.test_imports import MAY_IMPORT, ROOT

pytestmark = pytest.mark.timeout(900)  # On a new machine they download the packages and the servers.

LITTER = shutil.ignore_patterns(
    ".git", ".venv*", ".*_cache", ".hypothesis", "__pycache__", "*.egg-info", "build"
)
CLAIMS = [
    "The lane customer:3 is parked in reporting",
    "is on the topic shop.dlq",
    "PARKED, 4 waiting",
    "The lane drained in order: #1 refunded",
    "cache equals the source in all",
    "reporting equals the source in all",
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed: uncommitted work is tested too, and no stale build can help."""
    copy = shutil.copytree(ROOT, tmp_path_factory.mktemp("source") / "laneway", ignore=LITTER)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Test"]):
        run("git", "-C", copy, *settings, *step)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, so that one is tested as well."""
    directory = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-P", "-m", "build", "--outdir", directory, repository)
    [path] = directory.glob("*.whl")
    return path


def install(requirement, home):
    venv = home.path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, env=home.env)
    return venv / "bin" / "laneway"


def test_the_wheel_has_every_source_file_and_nothing_else(wheel, repository):
    expected = {
        str(Path("laneway", path.relative_to(repository)))
        for folder in MAY_IMPORT
        for path in (repository / folder).rglob("*")
        if path.is_file()
    }
    assert {".py", ".sql", ".lua", ".avsc", ".pom", ".typed"} <= {Path(name).suffix for name in expected}
    with zipfile.ZipFile(wheel) as archive:
        found = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert found == expected, "see `packages` and `package-data` in pyproject.toml"


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return install(wheel, Home(tmp_path_factory.mktemp("installed")))


def test_getting_started_runs_as_written(installed, home, name, database, kafka, redis_url):
    # The first block installs it and starts servers, which the suite has done.
    _, *blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "getting-started.md").read_text(), re.DOTALL)
    # Its tables, topics and keys get this test's own name, as the servers are shared.
    script = "\n".join(blocks).replace("shop", name).replace("orders", f"{name}_orders")
    path = [installed.parent, Postgres().install() / "bin", Redis().install().parent, home.env["PATH"]]
    servers = {"DATABASE_URL": database, "KAFKA_BOOTSTRAP_SERVERS": kafka, "REDIS_URL": redis_url}
    output = run_script(script, home.path, home.env | servers | {"PATH": os.pathsep.join(map(str, path))})
    for claim in ('"status":"new"', '"status":"paid"', "cache: CURRENT", "cache: DRIFTED", "2 equal"):
        assert claim in output


def test_a_wheel_runs_the_demo_with_debezium(installed, home):
    output = run(installed, "demo", cwd=home.path, env=home.env)
    assert [claim for claim in ["Debezium", "connect", *CLAIMS] if claim not in output] == []
    assert "\x1b" not in output
    home.assert_nothing_is_left()


def test_a_git_install_runs_the_demo_and_keeps_it_to_play_with(repository, home):
    laneway = install(f"git+file://{repository}", home)
    output = run(laneway, "demo", "--relay", "builtin", "--keep", cwd=home.path, env=home.env)
    assert [claim for claim in ["built-in relay", *CLAIMS] if claim not in output] == []
    [directory] = home.demos()
    assert not (directory / "connect").exists()

    assert "reporting" in httpx.get(re.search(r"in the console: +(\S+)", output)[1], timeout=60).text

    commands = re.findall(r"^ {5}(\S.*)", output.partition("Your turn")[2], re.MULTILINE)
    assert commands[1:-1] == list(THINGS_TO_TRY)
    assert "\n".join(THINGS_TO_TRY) in (ROOT / "docs" / "demo.md").read_text()
    # A person types too slowly to list dead letters before there is one.
    commands.insert(
        commands.index("laneway dlq list"), "until laneway dlq list | grep -q check_v; do :; done"
    )
    played = run("bash", "-ec", "\n".join(commands), cwd=home.path, env=home.env)
    assert '"status":"lost"' in played
    assert "check_violation" in played
    assert re.search(r"900 \| +1 \| paid", played)
    home.assert_nothing_is_left()
