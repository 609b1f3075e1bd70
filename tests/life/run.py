"""One run: a few moves, a check, and so on. It ends at the first violation."""

import compileall
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count
from random import Random

import psycopg

from tests.chaos.snapshot import take_snapshot
from tests.life import application, oracle
from tests.life.moves import WAL_WEIGHTS, WEIGHTS
from tests.life.moves.restores import back_up
from tests.life.moves.stream import published
from tests.life.on_call import Operator
from tests.life.processes import Violation
from tests.life.shop import Shop

#: How many moves come between two checks, with the weights. A check takes longer than all of them.
SIZES = {2: 1, 3: 1, 4: 1, 5: 1, 6: 2, 7: 3, 8: 9}
#: Of the checks, those that begin while the application still writes; and those after which a backup is made.
BUSY_SHARE, BACKUP_SHARE = 0.2, 0.2
MAX_EXAMPLES = 8


class Run:
    def __init__(self, seed, relay="builtin", say=lambda line: None):
        self._seed, self._relay, self._say = seed, relay, say
        self.moves, self.figures = Counter(), Counter()
        self.weights = WAL_WEIGHTS if relay == "wal" else WEIGHTS

    def judge(self, stack, directory, rounds, patch=None):
        """Returns the violation, if any. `rounds` has the moves before each check, where None is any move."""
        snapshot = take_snapshot(directory / "snapshot", patch)
        compileall.compile_dir(snapshot, quiet=1)
        with closing(Shop(stack, self._relay, snapshot, directory, self._random("writer"))) as shop:
            self._shop, self._operator, self.figures = shop, Operator(shop, self._say), shop.figures
            try:
                shop.install(self._random("rows"))
                self._check(busy=False)
                back_up(shop)
                for number, moves in enumerate(rounds):
                    self._round(moves, self._random(f"round {number}"))
            except Violation as violation:
                return violation
            finally:
                self.figures["writes beside the moves"] = shop.writer.count
                for name, times in shop.writer.interruptions.items():
                    self.figures[f"writes interrupted: {name}"] = times
        return None

    def _round(self, moves, random):
        backup_before = random.randrange(len(moves)) if random.random() < BACKUP_SHARE else None
        for place, move in enumerate(moves):
            if place == backup_before:
                self._say("a backup is made")
                back_up(self._shop)
            self._move(move)
            self._shop.processes.supervise()
            time.sleep(random.choice([0, 0, 0, 0.05, 0.3]))
        self._check(busy=random.random() < BUSY_SHARE)

    def _move(self, given):
        number, shop, weights = self.moves.total() + 1, self._shop, self.weights
        with shop.connect() as source, suppress(*application.INTERRUPTIONS):
            random = self._random(f"writes {number}")
            application.write_some(source, random.choice([*application.SIZES, "readings"]), random, 3)
        for attempt in count():
            random, began = self._random(f"move {number}.{attempt}"), time.monotonic()
            [move] = [given] if given and attempt < 5 else random.choices(list(weights), weights.values())
            if (chosen := self._try(move, random)) is not None:
                self.moves[move] += 1
                with shop.connect() as source:
                    shop.pins.observe(source)
                took = time.monotonic() - began
                self._say(f"{number:>4} {move.__name__} {chosen} ({took:.1f} s)")
                return

    def _try(self, move, random):
        """A migration that loses a deadlock is run again."""
        state = random.getstate()
        while True:
            try:
                with self._shop.connect() as source:
                    return move(self._shop, source, random)
            except psycopg.errors.DeadlockDetected:
                self.figures["moves repeated after a deadlock"] += 1
                random.setstate(state)

    def _check(self, busy):
        shop, began = self._shop, time.monotonic()
        if busy:
            with shop.writer.only_hot_records():
                self._compare(application.is_hot)
            self.figures["checks under writes"] += 1
        with shop.writer.paused():
            self._compare(lambda id: False)
        self.figures["checks at rest"] += 1
        with shop.connect() as source:
            shop.pins.settle(source)
            self.figures["checks with items read from the WAL"] += "items" in published(shop, source)
        shop.require_no_leak()
        shop.processes.require_no_crash()
        self._say(
            f"     the copies are equal{', also under writes' * busy} ({time.monotonic() - began:.1f} s)"
        )

    def _compare(self, is_changing):
        shop = self._shop
        self._operator.settle()
        compared, differences = oracle.compare(shop.source, shop.pins, shop.copies, is_changing)
        self.figures["records compared"] += compared
        if differences:
            targets = ", ".join(dict.fromkeys(line.split()[0] for line in differences))
            summary = f"`laneway wait` exited 0, and {len(differences)} records differ in {targets}"
            raise Violation("wrong copy", "\n    ".join([summary, *differences[:MAX_EXAMPLES]]))

    def _random(self, purpose):
        return Random(f"{self._seed} {purpose}")


def drawn_rounds(seed, moves):
    """For `judge`: so many moves of any kind."""
    random = Random(f"{seed} rounds")
    while moves:
        size = min(*random.choices(list(SIZES), SIZES.values()), moves)
        yield [None] * size
        moves -= size
