"""How `laneway dlq` prints. Keys, errors and payloads are other people's text, so none passes as markup."""

import base64
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from ...schemas.commands import Receipt

Row = dict[str, Any]
ERROR_CHARS, PAYLOAD_CHARS = 100, 4000
#: Columns are aligned within this many rows, so that a long listing needs no more memory than a short one.
BLOCK_ROWS = 500
_LISTED = ("id", "target", "status", "type", "link_key", "waiting", "created_at", "error_code", "error")
_SHOWN = (
    *(
        "id",
        "target",
        "status",
        "resolved_at",
        "resolved_by",
        "created_at",
        "attempts",
        "error_code",
        "error",
    ),
    *("type", "tenant", "subject", "version", "link_key", "partition", "offset"),
)
_BEHIND = ("version", "type", "subject", "held_at", "error_code", "error")


def _printable(text: str) -> str:
    """Escapes what a terminal would obey or the locale cannot write, in a way that keeps JSON valid."""
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")

    def safe(part: str) -> bool:
        return part.isprintable() and (unicode or part.isascii())

    return text if safe(text) else "".join(c if safe(c) else _escape(c) for c in text)


def _escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return "-" if value is None else _printable(str(value))


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _json(value: object) -> str:
    return _printable(msgspec.json.encode(value).decode())


def _in_utc(row: Row) -> Row:
    return {key: each.astimezone(UTC) if isinstance(each, datetime) else each for key, each in row.items()}


def _aligned(columns: Sequence[str], rows: Iterable[Row]) -> None:
    lines = [[column.upper() for column in columns], *([_cell(row[c]) for c in columns] for row in rows)]
    widths = [min(max(map(len, cells)), 40) for cells in zip(*lines, strict=True)]
    for *cells, error in lines:
        print(*map(str.ljust, cells, widths), _cut(error, ERROR_CHARS), sep="  ")


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")


def note(text: str) -> None:
    sys.stdout.flush()
    print(_printable(text), file=sys.stderr)


def json_document(value: object) -> None:
    print(_json(value), flush=True)


def json_list(rows: Iterator[Row]) -> None:
    print("[", end="")
    for index, row in enumerate(rows):
        print(",\n" if index else "", _json(_in_utc(row)), sep="", end="")
    print("]")


def table(rows: Iterator[Row], columns: Sequence[str] = _LISTED, what: str = "dead letters") -> None:
    if not (block := list(islice(rows, BLOCK_ROWS))):
        print(f"No {what} match.")
    while block:
        _aligned(columns, block)
        block = list(islice(rows, BLOCK_ROWS))


def json_letter(row: Row) -> None:
    """`payload` keeps its numbers as they were written. One that is no JSON comes as `payload_base64`."""
    document = _in_utc(row)
    value = document.pop("value")
    try:
        compact = msgspec.json.format("null" if value is None else value.decode(), indent=-1)
        document["payload"] = msgspec.Raw(compact)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        document |= {"payload": None, "payload_base64": base64.b64encode(value).decode()}
    document["headers"] = [(name, _text(each)) for name, each in row["headers"]]
    json_document(document | {"behind": [_in_utc(each) for each in row["behind"]]})


def letter(row: Row) -> None:
    for field in _SHOWN:
        if row[field] is not None:
            print(f"{field:<12} {_cell(row[field])}")
    print("\nHeaders")
    for name, value in row["headers"]:
        print(f"  {_cell(name)}: {_cell(_text(value))}")
    payload = _text(row["value"]) or ""
    print(f"\nPayload ({len(row['value'] or b'')} bytes)\n  {_cell(_cut(payload, PAYLOAD_CHARS))}")
    if len(payload) > PAYLOAD_CHARS:
        print("  --json prints all of it.")
    if row["status"] == "dead":
        print(f"\nWaiting behind it: {row['waiting']}")
        if row["behind"]:
            _aligned(_BEHIND, row["behind"])
        if (more := row["waiting"] - len(row["behind"])) > 0:
            print(f"and {more} more; --limit shows more of them.")
        if row["in_doubt"]:
            print("\nIts call may have taken effect. Check the remote side, then run one of:")
            for answer in "--applied [--remote-id ID]", "--not-applied [--discard]":
                print(f"  laneway dlq resolve {row['id']} {answer}")
        else:
            print(f"\nOnce the cause is fixed: laneway dlq requeue --id {row['id']}")


def receipt(command: str, answer: "Receipt") -> None:
    outcome = answer.error or f"{command} matched {answer.matched} dead letter{'s' * (answer.matched != 1)}"
    if answer.dry_run:
        outcome += "; a dry run, so nothing was changed"
    print(_printable(f"{answer.status}: {outcome} (command {answer.id})"))
    if answer.skipped:
        note(
            f"{answer.skipped} more were left alone. They are uncertain, and need `laneway dlq resolve`; "
            "or they came after it was sent, by this machine's clock."
        )
