"""The commands of the pages on operating work, and their tables name what they print."""

import json
import re
import shlex
from typing import get_args

from laneway.streams.reports.trace.findings import Verdict
from tests.ops.steps import order
from tests.support.paths import ROOT

DOCS = ROOT / "docs"
PAGE = (DOCS / "operating.md").read_text("utf-8")


def test_the_manual(shop, laneway):
    worker = shop.init().start("relay", "lanes")
    version = order(shop, 1, 1)
    *commands, rewind = re.findall(r"^laneway (.*)", PAGE.replace("$VERSION", str(version)), re.MULTILINE)
    printed = {command: laneway(*shlex.split(command)) for command in commands}

    status = printed["status --json"].json
    subjects = re.findall(r"^(?:ok|warning) +(?!target)(\w+)", printed["check"].stdout, re.MULTILINE)
    for word in *status, *status["outbox"], *status["targets"]["cache"], *subjects:
        assert f"`{word}`" in PAGE

    worker.stop()
    assert "No gap" in laneway(*shlex.split(rewind)).stdout
    shop.redis.delete(f"{shop.name}:order:1")
    shop.start("relay", "lanes")
    shop.cli("backfill", "--target=cache")
    assert shop.cached(1)["total"] == 1


def test_troubleshooting_and_maintenance(shop, laneway):
    def commands(page):
        return [
            shlex.split(it) for it in re.findall(r"^laneway (.*)", (DOCS / page).read_text(), re.MULTILINE)
        ]

    worker = shop.init().start("relay", "lanes")
    order(shop, 4711, 7)
    shop.caught_up()
    pause, resume, remove, uninstall = commands("maintenance.md")
    assert "is paused" in laneway(*pause).stdout
    laneway(*resume)
    trace, tail, lane, audit = (laneway(*each).stdout for each in commands("troubleshooting.md"))
    assert "cache: CURRENT" in trace
    assert "4711" in tail
    assert json.loads(lane)["key"] == {"id": 4711}
    assert "resume" in audit
    assert all(f"`{each}`" in (DOCS / "troubleshooting.md").read_text() for each in get_args(Verdict))
    worker.stop()
    del shop.document["targets"]["reporting"]
    assert "is removed" in laneway(*remove).stdout
    assert "is uninstalled" in laneway(*uninstall).stdout
