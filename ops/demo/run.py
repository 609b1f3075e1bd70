"""Sets the demo up, has the story told, and then clears up or hands over."""

import logging
import shlex
import sys
from contextlib import ExitStack, closing

import redis

from ...runtime import postgres
from ...runtime.errors import LanewayError, describe, printable, redact
from ...runtime.logs import configure_logging
from ..setup import initialise
from ..stack.registry import DEFAULT, SERVICES
from ..stack.signals import deferred, unwinding
from .playground import FILES, Playground
from .screen import Screen
from .shop import Shop
from .story import Story
from .witness import Witness

THINGS_TO_TRY = (
    """psql "$DATABASE_URL" -c "INSERT INTO orders VALUES (900, 1, 'lost', 5)\"""",
    "laneway wait --target cache",
    'redis-cli -u "$REDIS_URL" get order:900',
    "laneway status",
    "laneway dlq list",
    """psql "$DATABASE_URL" -c "UPDATE orders SET status = 'paid' WHERE id = 900\"""",
    "laneway wait",
    'psql "$REPORTING_URL" -c "SELECT * FROM order_view WHERE id = 900"',
)

_RELAYS = {"debezium": "Debezium", "builtin": "built-in relay", "wal": "WAL relay"}


def run_demo(relay: str, keep: bool) -> None:
    """Raises unless every check holds. Nothing is left behind, except after a success with `keep`."""
    configure_logging(logging.WARNING, plain=True)
    screen = Screen()
    with unwinding(), ExitStack() as cleanup:
        with deferred():
            playground = Playground.create()
            cleanup.callback(playground.remove)
        try:
            _play(playground, screen, relay)
        except Exception as error:
            if lines := playground.last_words():  # The log is about to be erased.
                shown = [printable(redact(line)) for line in lines]
                print("\nThe end of the worker's log:", *shown, sep="\n  ", file=sys.stderr)
            if isinstance(error, redis.RedisError):
                raise LanewayError(f"Redis: {describe(error)}") from None
            raise
        if keep:
            _hand_over(playground, screen)
            cleanup.pop_all()
            return
    screen.heading("Done. The servers are stopped and erased.")
    screen.say("To play with them yourself, in the web console too, run this again with --keep.")


def _play(playground: Playground, screen: Screen, relay: str) -> None:
    debezium = relay == "debezium"
    services = [name for name in DEFAULT if debezium or name != "connect"]
    screen.heading("Laneway: a failed event stops its own lane, and nothing else")
    screen.say(f"Postgres -> {_RELAYS[relay]} -> Kafka -> Redis and a second database")
    for name in services:
        SERVICES[name].install()  # A download draws its own progress, so it comes before ours.
    with screen.live(), ExitStack() as cleanup:
        screen.busy(f"Starting {', '.join(services)}")
        playground.stack.up(services)
        screen.confirm(f"Real servers are up on loopback: {', '.join(services)}.")
        screen.busy("Creating tables, triggers and topics")
        env, config = playground.stack.env(), playground.configure(relay)
        source = cleanup.enter_context(closing(postgres.connect(env["DATABASE_URL"], "demo")))
        reporting = cleanup.enter_context(closing(postgres.connect(env["REPORTING_URL"], "demo")))
        source.execute((FILES / "shop.sql").read_bytes())
        reporting.execute((FILES / "reporting.sql").read_bytes())
        initialise(config)
        playground.start_worker()
        screen.confirm("The table orders is captured, and `laneway run` is started.")
        witness = cleanup.enter_context(closing(Witness(config, source, reporting, env["REDIS_URL"])))
        Story(config, playground, Shop(source), reporting, witness, screen).tell()
        screen.finish()


def _hand_over(playground: Playground, screen: Screen) -> None:
    screen.heading("Your turn. The servers and the worker are still running.")
    screen.say(f"Watch them in the console: {playground.start_console()}")
    screen.say(f"laneway.toml and worker.log are in {playground.directory}. Set up your shell:")
    screen.code(f". {shlex.quote(str(playground.write_shell_file()))}")
    screen.say("Park a lane with an unknown status, and then heal it by correcting the row:")
    for command in THINGS_TO_TRY:
        screen.code(command)
    screen.say("To stop and erase it all:")
    screen.code(shlex.join(["laneway", "demo", "--stop", str(playground.directory)]))
