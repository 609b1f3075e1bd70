"""Copies of the source's database: one for staging, and one that takes its place."""

import psycopg

from tests.life.moves.restores import dump
from tests.life.processes import ROLES, Violation
from tests.life.servers import postgres_tool
from tests.life.shop import briefly

MARK, REFUSAL, REFUSAL_SECONDS = "staging", "is not the source", 60
COMMANDS = [
    ("run", "--role", "relay"),
    ("run", "--role", "relay"),
    ("backfill", "--target", "cache"),
    ("verify", "--target", "items", "--repair"),
    ("init",),
]


def _clone(shop):
    clone = shop.database()
    postgres_tool("pg_restore", f"--dbname={clone}", dump(shop, "clone"), check=False)
    return clone


def run_on_clone(shop, source, random):
    """Only the DSN differs. It is looked at here, before a repair could cover its tracks."""
    if not shop.is_installed():
        return None
    clone, command = _clone(shop), random.choice(COMMANDS)
    with psycopg.connect(clone) as staging:
        staging.execute("UPDATE items SET body = %s", [MARK])
    shop.save("staging.toml", clone)
    process = shop.processes.spawn(*command, LANEWAY_CONFIG="staging.toml")

    def has_leaked():
        return any(MARK in str(shop.copies[name].read("item", {0: ["body"]})) for name in ("cache", "items"))

    def is_refused():
        return process.code or (command[0] == "run" and REFUSAL in process.text)

    briefly(lambda: process.code == 0 or is_refused() or has_leaked(), REFUSAL_SECONDS)
    refused = is_refused()
    process.end()
    if has_leaked() or shop.topic_has(MARK):
        raise Violation("clone", f"{process} sent the clone's rows")
    if not refused:
        raise Violation("clone", f"{process} was not refused:\n{process.text[-2000:]}")
    shop.figures["clones refused by name"] += REFUSAL in process.text
    shop.drop_database(clone)
    return " ".join(command)


def move_source(shop, source, random):
    """What is written after the dump stays behind. Running `laneway adopt` is left to the operator."""
    if not shop.is_installed():
        return None
    former, clone = shop.source, _clone(shop)
    shop.let_flow(random)
    shop.processes.stop(*ROLES)
    with shop.writer.paused():
        shop.source = clone
    shop.save()
    shop.drop_database(former)
    return ""
