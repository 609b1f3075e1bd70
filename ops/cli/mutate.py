"""`laneway mutate`. Its options are parsed here into columns, operators and values: no SQL is passed on."""

import json
import re
from typing import Annotated, Any
from uuid import uuid4

import typer

from ...runtime.errors import ConfigError
from .jobs import Detach, NewId, Rate, carry_out
from .options import AsJson, ConfigPath, load, once, say

_COLUMN = r"""[^\W\d][\w$]*+|"(?:[^"]|"")++"|`(?:[^`]|``)++`"""
_VALUE = r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+"|[\w.:@/-]++"""


class _Text:
    def __init__(self, option: str, text: str) -> None:
        self._option, self._text, self._at = option, text, 0

    def take(self, pattern: str) -> str | None:
        if found := re.compile(rf"\s*({pattern})", re.IGNORECASE).match(self._text, self._at):
            self._at = found.end()
        return found[1] if found else None

    def expect(self, pattern: str, wanted: str) -> str:
        if (found := self.take(pattern)) is None:
            raise ConfigError(f"{self._option}: at character {self._at + 1}: expected {wanted}")
        return found

    def column(self) -> str:
        return _unquoted(self.expect(_COLUMN, "a column's name"))

    def value(self) -> str | None:
        written = self.expect(_VALUE, "a value, in single quotes unless it is one word")
        return None if written.lower() == "null" else _unquoted(written)


def _unquoted(text: str) -> str:
    quote = text[0]
    return text[1:-1].replace(quote * 2, quote) if quote in "'\"`" and text[-1] == quote else text


def parse_filters(written: str) -> list[dict[str, Any]]:
    text, filters = _Text("--where", written), list[dict[str, Any]]()
    while not filters or text.take(r"and\b"):
        column = text.column()
        signs = r"<=|>=|<>|!=|==|[=<>]|(?:not\s+)?in\b|is\s+(?:not\s+)?null\b"
        op = " ".join(
            text.expect(signs, "one of = != < <= > >=, 'in', 'not in' or 'is null'").lower().split()
        )
        found: dict[str, Any] = {"column": column, "op": {"==": "=", "<>": "!="}.get(op, op)}
        if op in ("in", "not in"):
            text.expect(r"\(", "a list such as (1, 2)")
            found["values"] = [text.value()]
            while text.take(","):
                found["values"].append(text.value())
            text.expect(r"\)", "',' or ')'")
        elif "null" not in op:
            if (value := text.value()) is None:
                raise ConfigError("--where: nothing equals null; write 'is null' or 'is not null'")
            found["value"] = value
        filters.append(found)
    text.expect(r"\Z", "'and' or the end; for 'or', use 'in' or run one mutation for each part")
    return filters


def parse_assignments(written: list[str]) -> dict[str, str | None]:
    values: dict[str, str | None] = {}
    for each in written:
        text, first = _Text("--set", each), True
        while first or text.take(","):
            column, first = text.column(), False
            if column in values:
                raise ConfigError(f"--set: '{column}' is given twice; keep one")
            text.expect("=", "'='")
            values[column] = text.value()
        text.expect(r"\Z", "',' or the end; a value is a constant, in single quotes unless it is one word")
    return values


def mutate(
    context: typer.Context,
    type: Annotated[list[str], typer.Option(metavar="TYPE", help="The type whose table is changed.")],
    assignments: Annotated[list[str], typer.Option("--set", metavar="COLUMN=VALUE", help="Repeatable.")],
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="FILTER", help="Such as `status = 'new'`. Repeatable: all hold."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the rows that would change.")
    ] = False,
    id: NewId = None,
    rate: Rate = None,
    detach: Detach = False,
    as_json: AsJson = False,
    path: ConfigPath = None,
) -> None:
    """Give every matching source row the same values, in short transactions, and wait for the end."""
    from ...schemas.commands import Refusal, validated
    from ...streams.jobs import Jobs
    from ...streams.jobs.mutate import Change, Mutation
    from ...streams.origins.base import Reading

    config = load(context, path)
    if bool(where) == everything:
        raise ConfigError("say which rows to change: either with --where, or with --all")
    change = {
        "type": once("--type", type),
        "where": [found for each in where or () for found in parse_filters(each)],
        "all": everything,
        "set": parse_assignments(assignments),
    }
    if not dry_run:
        carry_out(config, {"kind": "mutate", **change}, id, rate, detach, as_json)
        return
    with Jobs(config) as jobs:
        try:
            count, examples = Mutation(
                Reading(config, jobs.source, "", uuid4()), validated(Change, change)
            ).preview()
        except Refusal as refusal:
            raise ConfigError(str(refusal)) from None
    if as_json:
        typer.echo(json.dumps({"dry_run": True, "matched": count, "examples": examples}))
    else:
        such = (
            f", such as {', '.join(json.dumps(key, ensure_ascii=False) for key in examples)}" if count else ""
        )
        say(f"{count} row(s) would change{such}. Nothing was changed.")
