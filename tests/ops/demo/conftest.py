import os
import shutil
import tempfile
from pathlib import Path

import pytest

from laneway.ops.demo.playground import Playground
from tests.ops.stack.processes import working_in


class Home:
    """A place outside the checkout, in which a demo is run and keeps its files."""

    def __init__(self, path):
        self.path = path
        unwanted = ("PYTHON", "VIRTUAL_ENV", "LANEWAY_CONFIG", "FORCE_COLOR", "TTY_")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)} | {"TMPDIR": str(path)}

    def demos(self):
        return list(self.path.glob("laneway-demo-*"))

    def assert_nothing_is_left(self):
        assert working_in(self.path) == []
        assert self.demos() == []


@pytest.fixture
def home():
    home = Home(Path(tempfile.mkdtemp(prefix="laneway-home-")))
    yield home
    for directory in home.demos():
        Playground.find(directory).remove()
    shutil.rmtree(home.path)
