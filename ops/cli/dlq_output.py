"""How `laneway dlq` prints a dead letter and a receipt."""

import base64
from typing import TYPE_CHECKING

import msgspec

from .output import Row, cell, cut, escaped, exact, in_utc, say, table

if TYPE_CHECKING:
    from ...schemas.commands import Receipt

PAYLOAD_CHARS = 4000
LISTED = ("id", "target", "status", "type", "link_key", "waiting", "created_at", "error_code", "error")
_SHOWN = (
    *("id", "target", "status", "resolved_at", "resolved_by", "created_at"),
    *("attempts", "error_code", "error"),
    *("type", "tenant", "subject", "version", "link_key", "partition", "offset"),
)
_BEHIND = ("version", "type", "subject", "held_at", "error_code", "error")


def _text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")


def json_letter(row: Row) -> None:
    """`payload` keeps its numbers as they were written. One that is no JSON comes as `payload_base64`."""
    document = in_utc(row)
    value = document.pop("value")
    try:
        compact = msgspec.json.format("null" if value is None else value.decode(), indent=-1)
        document["payload"] = msgspec.Raw(compact)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        document |= {"payload": None, "payload_base64": base64.b64encode(value).decode()}
    document["headers"] = [(name, _text(each)) for name, each in row["headers"]]
    print(exact(document | {"behind": [in_utc(each) for each in row["behind"]]}))


def letter(row: Row) -> None:
    for field in _SHOWN:
        if row[field] is not None:
            print(f"{field:<12} {cell(row[field])}")
    print("\nHeaders")
    for name, value in row["headers"]:
        print(f"  {cell(name)}: {cell(_text(value))}")
    payload = _text(row["value"]) or ""
    print(f"\nPayload ({len(row['value'] or b'')} bytes)\n  {cell(cut(payload, PAYLOAD_CHARS))}")
    if len(payload) > PAYLOAD_CHARS:
        print("  --json prints all of it.")
    if row["status"] == "dead":
        print(f"\nWaiting behind it: {row['waiting']}")
        if row["behind"]:
            table(_BEHIND, row["behind"])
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
    print(escaped(f"{answer.status}: {outcome} (command {answer.id})"), flush=True)
    if answer.skipped:
        say(
            f"{answer.skipped} more were left alone. They are uncertain, and need `laneway dlq resolve`; "
            "or they came after it was sent, by this machine's clock.",
            err=True,
        )
