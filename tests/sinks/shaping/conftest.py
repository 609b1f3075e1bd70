import sys
from contextlib import ExitStack, closing
from textwrap import dedent

import pytest
import tomli_w

from laneway.schemas.config import load_config
from laneway.sinks.registry import sink_factory


class Project:
    """A folder with a configuration whose one target is `it`, and a module of the user's beside it."""

    def __init__(self, folder, name, cleanup):
        self.folder, self.name, self._cleanup = folder, name, cleanup
        self.document = {"name": name, "types": {"order": {"key": ["id"]}}}

    def code(self, source):
        """Returns the reference of the function `run` in it."""
        (self.folder / f"{self.name}.py").write_text(dedent(source).lstrip())
        return f"{self.name}:run"

    @property
    def module(self):
        return sys.modules[self.name]

    def config(self, **target):
        (self.folder / "laneway.toml").write_text(tomli_w.dumps(self.document | {"targets": {"it": target}}))
        return load_config(self.folder / "laneway.toml")

    def sink(self, **target):
        sink = sink_factory(self.config(**target), "it", dict.fromkeys(self.document["types"], ("id",)))()
        self._cleanup.enter_context(closing(sink)).open()
        return sink


@pytest.fixture
def project(tmp_path, name, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with ExitStack() as cleanup:
        yield Project(tmp_path, name, cleanup)
