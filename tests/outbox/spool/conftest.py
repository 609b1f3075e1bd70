import os
from contextlib import ExitStack, closing

import pytest
import tomli_w

from laneway.outbox import Spool
from laneway.outbox.spool.file import File, path_of
from laneway.schemas.config import Config
from tests.support.launcher import run


class Node:
    """A node without Postgres. Change `document` before opening anything."""

    def __init__(self, name, directory, cleanup):
        self.file_name, self.cleanup = directory / "node.toml", cleanup
        self.environment = {**os.environ, "LANEWAY_CONFIG": str(self.file_name)}
        self.document = {
            "name": name,
            "partitions": 4,
            "types": {"note": {"key": ["id"]}, "alarm": {"key": ["id"]}},
            "spool": {"node": "till-7", "urgent": ["alarm:*"]},
        }

    @property
    def config(self):
        return Config(self.document, str(self.file_name))

    @property
    def path(self):
        return path_of(self.config)

    def save(self):
        self.file_name.write_text(tomli_w.dumps(self.document))

    def open(self, **settings):
        self.document["spool"] |= settings
        return self.cleanup.enter_context(Spool(self.config))

    def file(self):
        return self.cleanup.enter_context(closing(File(self.path, self.config.name)))

    def cli(self, *arguments, expect=0):
        self.save()
        done = run(["spool", *arguments], self.environment)
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def node(name, tmp_path):
    with ExitStack() as cleanup:
        yield Node(name, tmp_path, cleanup)


@pytest.fixture
def linked(node, shop):
    """The node, with the shop as its centre."""
    shop.document["types"] |= node.document["types"]
    node.document["kafka"] = shop.init().document["kafka"]
    return node


def fill(spool, numbers, type="note", text="", **options):
    """Returns the versions. A row's id is its type and number, as in `note-7`."""
    futures = [spool.submit(type, {"id": n, "text": text}, id=f"{type}-{n}", **options) for n in numbers]
    return [future.result() for future in futures]


def states(spool):
    return {state: count for state, count in spool.status().states.items() if count}


def alter(node, old, new):
    """Change bytes of a closed spool, as a failing disk would."""
    content = node.path.read_bytes()
    assert old in content
    assert len(old) == len(new)
    node.path.write_bytes(content.replace(old, new))
