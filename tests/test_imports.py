"""Imports point only as the layout allows, wherever in a file they stand."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.quick

MAY_IMPORT = {
    "runtime": set(),
    "schemas": {"runtime"},
    "outbox": {"runtime", "schemas"},
    "sinks": {"runtime", "schemas"},
    "streams": {"runtime", "schemas", "outbox", "sinks"},
    "ops": {"runtime", "schemas", "outbox", "sinks", "streams"},
    "testing": {"runtime", "schemas", "outbox", "sinks", "streams", "ops"},
}
#: The rooms of a folder. Each imports only those before it. Names with a slash between them are one room.
ROOMS = {
    "schemas": "events template layout avro config commands/job_commands",
    "outbox": "queries publishing django sqlalchemy capture migrations relays spool",
    "streams": "rules ledger topics sources origins barriers doubts effects lanes jobs"
    " erasure control reports",
}
NOT_INSTALLED = {"tests", "benchmarks"}
RULES = "laneway.streams.rules"
#: All that the rules may import. No clock is among it: they are told the time.
PURE = {
    *("collections", "dataclasses", "enum", "functools", "heapq", "itertools", "math", "operator", "typing"),
    *("random.Random", "zlib", RULES, "laneway.sinks.base", "laneway.runtime.backoff"),
    *("laneway.runtime.errors", "laneway.schemas.events.event", "laneway.schemas.config.settings"),
}
IO_BUILTINS = {"open", "print", "input"}
KAFKA_CLIENTS = {"confluent_kafka", "aiokafka", "faust", "kafka"}


def imported(node, package):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{base}.{alias.name}" for alias in node.names]
    if (
        called(node) in ("import_module", "__import__")
        and node.args
        and isinstance(node.args[0], ast.Constant)
    ):
        return [resolve_name(node.args[0].value, package)]
    return []


def called(node):
    return isinstance(node, ast.Call) and (getattr(node.func, "id", None) or getattr(node.func, "attr", None))


def within(name, parents):
    return any(name == parent or name.startswith(f"{parent}.") for parent in parents)


def later_rooms(path):
    folder, room, *_ = Path(path).with_suffix("").parts
    order = [each.split("/") for each in ROOMS.get(folder, "").split()]
    place = next((n for n, names in enumerate(order) if room in names), len(order))
    return [f"laneway.{folder}.{name}" for names in order[place + 1 :] for name in names]


def offences(path, source):
    folders = Path(path).parent.parts
    package = ".".join(["laneway", *folders])
    allowed = [f"laneway.{folder}" for folder in {folders[0], *MAY_IMPORT[folders[0]]}]
    pure, later = within(package, [RULES]), later_rooms(path)
    for node in ast.walk(ast.parse(source)):
        for name in imported(node, package):
            # `import schemas` works in a checkout, and nowhere else.
            ours = within(name, ["laneway", *MAY_IMPORT, *NOT_INSTALLED])
            if (
                (ours and not within(name, allowed))
                or within(name, later)
                or (pure and not within(name, PURE))
            ):
                yield f"{path}:{node.lineno} imports {name}"
        if pure and called(node) in IO_BUILTINS:
            yield f"{path}:{node.lineno} calls {called(node)}"


def kafka_clients_after(statement):
    program = f"{statement}; import sys; print(*sys.modules)"
    return KAFKA_CLIENTS & set(
        subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split()
    )


def test_every_source_folder_has_a_rule():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} - NOT_INSTALLED == set(MAY_IMPORT)


@pytest.mark.parametrize("folder", ROOMS)
def test_every_room_has_a_place(folder):
    found = {
        path.relative_to(ROOT / folder).with_suffix("").parts[0] for path in (ROOT / folder).rglob("*.py")
    }
    assert found - {"__init__"} == set(ROOMS[folder].replace("/", " ").split())


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_follow_the_layout(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    assert [each for file in files for each in offences(file.relative_to(ROOT), file.read_bytes())] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("runtime/a.py", "from ..schemas.config import Config"),
        ("schemas/avro/a.py", "from ..config.settings import Settings"),
        ("outbox/capture/a.py", "from ..relays import lease"),
        ("streams/doubts/a.py", "from .. import jobs"),
        ("schemas/a.py", "from ..sinks.base import Sink"),
        ("schemas/__init__.py", "from .. import outbox"),
        ("outbox/a.py", "import laneway.streams.lanes.agent as agent"),
        ("sinks/a.py", "from laneway import outbox"),
        ("sinks/a.py", "import importlib; importlib.import_module('laneway.ops')"),
        ("streams/ledger/a.py", "def late():\n    from ...ops import worker"),
        ("ops/a.py", "if TYPE_CHECKING:\n    from ..testing import contract"),
        ("ops/a.py", "from schemas.event import Event"),
        ("testing/a.py", "import tests.support"),
        ("streams/rules/a.py", "import psycopg"),
        ("streams/rules/a.py", "from time import monotonic"),
        ("streams/rules/a.py", "from .. import ledger"),
        ("streams/rules/a.py", "from ...schemas import kafka"),
        ("streams/rules/a.py", "def save():\n    open('state', 'w')"),
    ],
)
def test_the_check_can_fail(path, source):
    assert len(list(offences(path, source))) == 1


def test_publishing_loads_no_kafka_client():
    assert kafka_clients_after("from laneway.outbox import apublish, publish") == set()
    assert kafka_clients_after("import laneway.outbox.relays.role") == {"confluent_kafka"}
