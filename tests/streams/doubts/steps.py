"""What the tests of doubts share."""

import re
import shlex
import subprocess

from laneway.ops.stack.postgres import Postgres
from tests.support.waiting import until

WAIT = ("wait", "--timeout=100")


def doubts(laneway, target):
    return laneway("status", "--json").json["targets"][target]["doubts"]


def decision(laneway, target):
    """Wait until the target's one doubt needs an operator. Returns it, and the commands that it names."""
    [doubt] = until(
        lambda: (found := doubts(laneway, target)) and all(it["needs_operator"] for it in found) and found,
        100,
        lambda: doubts(laneway, target),
    )
    return doubt, [shlex.split(each) for each in re.findall("`laneway (.*?)`", doubt["remedy"])]


def settle(laneway, target):
    """Wait for the copy, and have it remove whatever it asks about."""

    def done():
        for doubt in doubts(laneway, target) or ():
            if doubt["cause"] == "removal":
                laneway("verify", "--target", target, "--repair")
        return "has reached" in laneway("wait", "--timeout=1", "--target", target, expect=None).stdout

    until(done, 100, lambda: doubts(laneway, target))


def publish(shop, *ids):
    for id in ids:
        shop.sql("SELECT laneway.publish('note', jsonb_build_object('id', %s::int))", id)


def handler(shop, **settings):
    """Adds the target `handler`, and returns what tells the ids that it has been given."""
    (shop.directory / f"{shop.name}.py").write_text(
        "from pathlib import Path\n\n\ndef hear(event):\n"
        "    with Path(__file__).with_name('heard').open('a') as file:\n"
        "        print(event.key['id'], file=file)\n"
    )
    (file := shop.directory / "heard").touch()
    shop.document["targets"]["handler"] = {
        "sink": "python",
        "handler": f"{shop.name}:hear",
        "types": ["order"],
    } | settings
    return lambda: sorted(map(int, file.read_text().split()))


def postgres_tool(name, *arguments):
    """One of the server's own release. Returns whether it had no error."""
    program = Postgres().install() / "bin" / name
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=120)
    print(done.stderr)
    return done.returncode == 0
