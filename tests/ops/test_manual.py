"""The commands of docs/operating.md work, and its tables name what they print."""

import re
import shlex
from pathlib import Path

from tests.ops.steps import order

PAGE = (Path(__file__).parents[2] / "docs" / "operating.md").read_text("utf-8")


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
