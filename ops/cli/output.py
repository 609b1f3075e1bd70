"""How commands print. Keys, errors and payloads are other people's text, so none passes as markup."""

import json
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from ...runtime.errors import LanewayError, printable, redact

Row = dict[str, Any]
TABLE_ROWS, LAST_COLUMN_CHARS = 100, 100
#: Columns are aligned within this many rows, so that a long listing needs no more memory than a short one.
BLOCK_ROWS = 500
Limit = Annotated[
    int | None,
    typer.Option(min=0, max=10**9, help="0 lists all.", show_default=f"{TABLE_ROWS}, or all with --json"),
]


def say(text: str, err: bool = False) -> None:
    typer.echo(printable(redact(text)), err=err)


def say_json(value: object) -> None:
    typer.echo(json.dumps(value, default=lambda it: it.isoformat() if isinstance(it, datetime) else str(it)))


def escaped(text: str) -> str:
    """Escapes what a terminal would obey or the locale cannot write, in a way that keeps JSON valid."""
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")

    def safe(part: str) -> bool:
        return part.isprintable() and (unicode or part.isascii())

    return text if safe(text) else "".join(c if safe(c) else json.dumps(c)[1:-1] for c in text)


def exact(value: object) -> str:
    """As JSON in which a `msgspec.Raw` stays as it was written."""
    return escaped(msgspec.json.encode(value).decode())


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return "-" if value is None else escaped(str(value))


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def in_utc(row: Row) -> Row:
    return {key: each.astimezone(UTC) if isinstance(each, datetime) else each for key, each in row.items()}


def aligned(lines: Sequence[Sequence[str]], widest: int = sys.maxsize) -> list[str]:
    widths = [min(max(map(len, column)), widest) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def table(columns: Sequence[str], rows: Sequence[Row]) -> None:
    lines = [[column.upper() for column in columns], *([cell(row[c]) for c in columns] for row in rows)]
    typer.echo("\n".join(aligned([[*first, cut(last, LAST_COLUMN_CHARS)] for *first, last in lines], 40)))


def listing(rows: Iterator[Row], limit: int | None, as_json: bool, columns: Sequence[str], what: str) -> int:
    """Returns how many it has printed if there are more, and otherwise 0."""
    limit = TABLE_ROWS if limit is None and not as_json else limit or 0
    shown = islice(rows, limit or None)
    if as_json:
        print("[", end="")
        for index, row in enumerate(shown):
            print(",\n" if index else "", exact(in_utc(row)), sep="", end="")
        print("]", flush=True)
    elif block := list(islice(shown, BLOCK_ROWS)):
        while block:
            table(columns, block)
            block = list(islice(shown, BLOCK_ROWS))
    else:
        say(f"No {what} match.")
    return limit if next(rows, None) else 0


def write_new(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise LanewayError(f"{file}: {error.strerror}; name a new file in a writable folder") from None
