"""On a terminal, the story scrolls past above a live table of the lanes. Elsewhere it is plain lines."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from .comparison import Snapshot
from .shop import CUSTOMERS, Change

MAX_WIDTH = 100
READING_SECONDS_PER_WORD = 0.11


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._watched = self._console.is_interactive
        plain = self._console.options.ascii_only
        self._tick = "ok" if plain else "✓"
        self._spinner = Spinner("line" if plain else "dots", style="cyan")
        self._live = Live(console=self._console, transient=True, refresh_per_second=10)
        self._snapshot: Snapshot | None = None
        self._latest: dict[int, Change] = {}

    @contextmanager
    def live(self) -> Iterator[None]:
        if self._watched:
            self._live.start()
        try:
            yield
        finally:
            self._live.stop()

    def heading(self, text: str) -> None:
        self._console.print()
        self._console.print(text, style="bold cyan", soft_wrap=True)

    def say(self, text: str) -> None:
        self._line(Text(""), Text(text))

    def confirm(self, text: str) -> None:
        self._line(Text(self._tick, "bold green"), Text(text))

    def code(self, text: str) -> None:
        """Never wrapped, so that it can be copied."""
        self._console.print(f"     {text}", style="yellow", soft_wrap=True)

    def pause(self, seconds: float) -> None:
        if self._watched:
            time.sleep(seconds)

    def busy(self, text: str) -> None:
        self._spinner.update(text=Text(text, "dim"))
        lanes = [self._lanes(self._snapshot)] if self._snapshot else []
        self._live.update(Group("", *lanes, Padding(self._spinner, (0, 0, 0, 3)) if text else ""))

    def changed(self, customer: int, change: Change) -> None:
        self._latest[customer] = change

    def show(self, snapshot: Snapshot, busy: str = "") -> None:
        self._snapshot = snapshot
        self.busy(busy)

    def dwell(self) -> None:
        """Let the reader take in the lanes as they are now."""
        if self._snapshot and not self._watched:
            self._console.print(self._lanes(self._snapshot))
        self.pause(3)

    def finish(self) -> None:
        self._live.stop()
        if self._snapshot:
            self._console.print(self._lanes(self._snapshot))

    def _line(self, mark: Text, text: Text) -> None:
        if not self._watched:
            self._console.print(Text.assemble("   ", mark, " " if mark else "", text), soft_wrap=True)
            return
        grid = Table.grid(padding=(0, 1))
        grid.add_row(*([mark] if mark else []), text)
        self._console.print(
            Padding(grid, (0, 0, 0, 3), expand=False), width=min(self._console.width, MAX_WIDTH)
        )
        if self._snapshot:
            self.pause(READING_SECONDS_PER_WORD * len(text.plain.split()))

    def _lanes(self, snapshot: Snapshot) -> Padding:
        table = Table(box=box.ROUNDED, border_style="dim")
        for name, width in {
            "Lane": 10,
            "Latest change": 13,
            "cache (Redis)": 13,
            "reporting (Postgres)": 22,
        }.items():
            table.add_column(name, min_width=width)
        for customer in CUSTOMERS:
            cells = [self._state(snapshot, target, customer) for target in snapshot.targets]
            table.add_row(f"customer:{customer}", str(self._latest.get(customer, "")), *cells)
        return Padding(table, (0, 0, 0, 3), expand=False)

    def _state(self, snapshot: Snapshot, target: str, customer: int) -> Text:
        if held := snapshot.parked.get((target, f"customer:{customer}")):
            return Text(f"PARKED, {held - 1} waiting", "bold red")
        if behind := snapshot.behind(target, customer):
            return Text(f"{behind} on the way", "yellow")
        count = sum(order["customer"] == customer for order in snapshot.source.values())
        return Text(f"{self._tick} {count} order{'' if count == 1 else 's'}", "green")
