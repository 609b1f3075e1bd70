"""Takes the console's pictures for the manual, and times its pages with many dead letters.

python -m tests.ops.console.screenshots STACK FOLDER [LETTERS]
"""

import secrets
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from random import Random

import httpx
from playwright.sync_api import sync_playwright

from laneway.ops.stack import Stack
from tests.ops.console.conftest import QUIET
from tests.streams.control.letters import give_up, order
from tests.support.deployment import Deployment
from tests.support.programs import debian
from tests.support.servers import Servers
from tests.support.waiting import until

PAGES = {"console": "/", "lane": "/letters/1", "letters": "/letters", "trace": "/trace?type=order&key=4711"}
PAGES |= {"preview": "/letters/requeue", "jobs": "/jobs", "drift": "/drift", "audit": "/audit"}


def trade(shop, url):
    random = Random(1)
    shop.sql("INSERT INTO orders VALUES (4710, 7, 'refunded', -19.90), (4711, 7, 'paid', 42.50)")
    for second in range(40):
        first = 10_000 + second * 3000
        last = first + random.randrange(100, 900) * (3 if 20 < second < 25 else 1)
        shop.sql("INSERT INTO orders SELECT n, n, 'new', 5 FROM generate_series(%s::int, %s) n", first, last)
        if second % 14 == 0:
            shop.sql(
                "INSERT INTO orders VALUES (%s, 7, 'new', 8), (%s, %s, 'new', -1)",
                4712 + second,
                second,
                second,
            )
        httpx.get(url, timeout=60)
        time.sleep(1)


def photograph(url, folder):
    chromium = debian("chromium", "usr/lib/chromium/chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium.path, env=chromium.env, args=QUIET.split()
        )
        for name, path in PAGES.items():
            for scheme in ("light", "dark"):
                page = browser.new_page(viewport={"width": 1200, "height": 560}, color_scheme=scheme)
                page.goto(url + path)
                page.screenshot(path=folder / f"{name}-{scheme}.png", full_page=True)
                page.close()


def main(stack, folder, letters="0"):
    servers, name = Servers(Stack(stack)), f"shop-{secrets.token_hex(1)}"
    with (
        tempfile.TemporaryDirectory() as directory,
        servers.database() as source,
        servers.database() as reporting,
        closing(Deployment(name, Path(directory), source, reporting, servers.kafka, servers.redis)) as shop,
    ):
        worker, url = shop.init().start(), shop.spawn("console", "--listen=0").url
        worker.logs("partitions assigned")
        shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 1)")
        until(lambda: shop.redis.delete(f"{name}:order:1"))
        shop.cli("verify", "--target=cache", expect=1)
        trade(shop, url)
        photograph(url, Path(folder))
        worker.stop()
        for start in range(0, int(letters), 5000):
            give_up(shop.config, [order(-n) for n in range(start, start + 5000)], code=f"cause_{start % 7}")
        for path in [*PAGES.values(), "/letters?after=99000", "/letters?link_key=customer:7"]:
            elapsed = httpx.get(url + path, timeout=60).raise_for_status().elapsed
            print(f"{elapsed.total_seconds():6.2f} s  {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
