"""What the tests of drift share."""

import re
import shlex
import tomllib

from laneway.streams.jobs.repair.compare import PROBLEMS
from tests.support.paths import ROOT
from tests.support.untracked import untracked as unseen


def add_orders(shop, count):
    shop.sql("INSERT INTO orders SELECT n, n, 'new', n FROM generate_series(1, %s) n", count)


def untracked(shop, statement):
    shop.sql(unseen(statement))


def drift(report):
    """The counts that are not zero, without that of the equal records."""
    return {name: n for name, n in report["counts"].items() if n and name != "equal"}


def problems(counts):
    return [counts.get(problem, 0) for problem in PROBLEMS]


class Page:
    def __init__(self, name):
        self.text = (ROOT / "docs" / name).read_text("utf-8")
        self.commands = [shlex.split(line, True) for line in re.findall(r"^laneway (.*)", self.text, re.M)]
        self.tables = [tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", self.text, re.S)]
