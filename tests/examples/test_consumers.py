"""examples/consumers, run as its README says, beside one worker."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

from tests.support.paths import ROOT
from tests.support.waiting import until

FOLDER = ROOT / "examples" / "consumers"


def test_the_consumers_follow_events_and_dead_letters(shop, kafka):
    del shop.document["targets"]["cache"]
    shop.init().start()
    environment = os.environ | {"KAFKA_BOOTSTRAP_SERVERS": kafka, "LANEWAY_NAME": shop.name}

    def said(program, text):
        def output():
            return (shop.directory / f"{program}.out").read_text()

        until(lambda: text in output(), 300, message=output)
        return output()

    with ExitStack() as cleanup:
        for command in re.findall(r"^python (.*)", (FOLDER / "README.md").read_text(), re.MULTILINE):
            program, *arguments = command.split()
            log = cleanup.enter_context((shop.directory / f"{program}.out").open("w"))
            argv = [sys.executable, FOLDER / program, *arguments]
            process = subprocess.Popen(argv, cwd=shop.directory, env=environment, stdout=log, stderr=log)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)

        shop.sql("INSERT INTO orders VALUES (1, 7, 'new', -1.10)")
        said("dlq_watcher.py", "requeued 1")
        said("dlq_watcher.py", "dead 2")
        receipts = [json.loads(record.value()) for record in shop.read(shop.config.results_topic, 2)]
        assert [receipt["status"] for receipt in receipts] == ["done", "conflict"]
        shop.sql("UPDATE orders SET total = 1.10")
        said("dlq_watcher.py", "healed 2")

        first = shop.read(shop.config.events_topic, 2)[0]
        shop.produce([(first.key(), first.value(), first.headers())])  # A repeat, which they must pass over.
        shop.sql("DELETE FROM orders")
        row = "upsert order {\"id\":1} {'id': 1, 'customer_id': 7, 'status': 'new', 'total': Decimal('%s')}"
        for program in "plain.py", "faust_agent.py":
            lines = re.findall(r"(?:upsert|delete) order .*\}", said(program, "{'id': 1}"))
            assert lines == [row % "-1.10", row % "1.10", "delete order {\"id\":1} {'id': 1}"]
