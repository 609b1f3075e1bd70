"""Reads the CSV of `laneway links import`, as people and spreadsheets save it. Nothing is guessed."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

import psycopg
import webencodings  # type: ignore[import-untyped]

from ...outbox.queries import schema_of
from ...runtime import postgres
from ...runtime.errors import LanewayError, printable
from ...schemas.commands import checked_remote_id
from ...schemas.config import Config
from ...schemas.events.event import KeyValue, exact_json
from ...schemas.events.wire import MAX_TENANT_BYTES, subject_of
from .links import Adoption

#: The header is looked for among this many lines, below whatever title the sheet has.
HEADER_LINES = 20
MAX_LINE_CHARS, PAGE_ROWS = 1_000_000, 5000
KeyKind = Literal["number", "text"]
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# 1.23E+15, 1,234,567, 1234.0 and #N/A: what a spreadsheet leaves of an id that it took for a number.
_MANGLED = re.compile(
    r"[0-9]([.,][0-9]+)?E\+[0-9]+|[0-9]{1,3}([,'\s][0-9]{3})+|[0-9]+[.,]00?|#[A-Z/0]+[!?]?|#+"
)
_PROTECTED = re.compile(r'="(.*)"|\'([0-9].*)')  # How a sheet is told to keep a cell as text.


class _Row(NamedTuple):
    line: int
    cells: Mapping[str, str]


class LinkFile:
    """Columns are found by name: the type's key fields, `remote_id`, and for tenants `tenant`."""

    def __init__(self, config: Config, kind: str, key: Sequence[str], path: Path) -> None:
        self._config, self._kind, self._key, self._path = config, kind, key, path
        self.without_id = 0
        """Rows that were passed over for having no remote id."""

    def read(self, encoding: str | None, keys: KeyKind | None) -> Iterator[Adoption]:
        """Raises a LanewayError that names the line."""
        try:
            with self._path.open("rb") as raw:
                _, marked = webencodings.decode(raw.read(3), "utf-8")
            with (
                self._path.open(encoding=encoding or marked.name, newline="") as file,
                postgres.connect(self._config.source_dsn, "links") as source,
            ):
                source.execute("SET timezone = 'UTC'")
                rows, types = self._rows(file), self._column_types(source)
                while page := list(islice(rows, PAGE_ROWS)):
                    columns = [self._values(source, page, name, types.get(name), keys) for name in self._key]
                    for row, *values in zip(page, *columns, strict=True):
                        subject = subject_of(dict(zip(self._key, values, strict=True)))
                        tenant = row.cells.get("tenant") or None
                        yield Adoption(row.line, self._kind, tenant, subject, row.cells["remote_id"])
        except OSError as error:
            raise LanewayError(f"{self._path}: {error.strerror}") from None
        except UnicodeError:
            raise LanewayError(
                f"{self._path} is not {encoding or 'UTF-8'} text; save it as CSV UTF-8, or name its "
                "encoding, as in --encoding cp1252"
            ) from None

    def _refuse(self, line: int, problem: object) -> LanewayError:
        return LanewayError(printable(f"{self._path}, line {line}: {problem}. Nothing was imported"))

    def _rows(self, file: TextIO) -> Iterator[_Row]:
        lines = iter(lambda: file.readline(MAX_LINE_CHARS), "")
        above, delimiter, header, places = self._header(lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for written in reader:
                line, cells = above + reader.line_num, [_cell(each) for each in written]
                if not any(cells) or cells[: len(header)] == header:
                    continue
                if any(cells[len(header) :]):
                    raise self._refuse(
                        line, f"it has more cells than the header; quote any with '{delimiter}'"
                    )
                row = {name: cells[at] if at < len(cells) else "" for name, at in places.items()}
                if row["remote_id"]:
                    yield _Row(line, self._checked(line, row))
                else:
                    self.without_id += 1
        except csv.Error as error:
            raise self._refuse(
                above + reader.line_num, f"not valid CSV ({error}); check its quotes"
            ) from None

    def _header(self, lines: Iterator[str]) -> tuple[int, str, list[str], dict[str, int]]:
        tenant = self._config.all_types[self._kind].tenant
        wanted = {_folded(name): name for name in (*self._key, "remote_id")}
        optional = {_folded(name): "tenant" for name in ("tenant", tenant or "tenant")}
        for number, line in enumerate(islice(lines, HEADER_LINES), 1):
            start = line[:100_000].removeprefix("\ufeff")
            for delimiter in ",;\t|":
                cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
                header = [_cell(each) for each in cells]
                names = [_folded(each) for each in header]
                if wanted.keys() <= set(names):
                    if twice := [name for name in wanted | optional if names.count(name) > 1]:
                        raise self._refuse(number, f"two columns are called {twice[0]}; keep one")
                    places = {name: names.index(each) for each, name in optional.items() if each in names}
                    places |= {name: names.index(each) for each, name in wanted.items()}
                    if tenant and "tenant" not in places:
                        raise self._refuse(number, f"'{self._kind}' has tenants; add the column {tenant}")
                    return number, delimiter, header, places
        raise LanewayError(f"{self._path} needs a header with the columns {', '.join(wanted.values())}")

    def _checked(self, line: int, row: dict[str, str]) -> dict[str, str]:
        for name, value in row.items():
            if not value and name != "tenant":
                raise self._refuse(line, f"{name} is empty; fill it in, or remove the row")
            if "\0" in value or (name == "tenant" and len(value.encode()) > MAX_TENANT_BYTES):
                raise self._refuse(line, f"{name} holds U+0000, or is too long; correct it")
            if _MANGLED.fullmatch(value):
                raise self._refuse(
                    line, f"{name} is {value}, as a spreadsheet shows a number; format the column as text"
                )
        try:
            checked_remote_id(row["remote_id"])
        except ValueError as error:
            raise self._refuse(line, f"remote_id {error}") from None
        return row

    def _column_types(self, source: postgres.Connection) -> dict[str, str]:
        query = (
            f"SELECT field, format_type(atttypid, -1) FROM {schema_of(self._config)}.types t,"
            " unnest(key || tenant) AS field, pg_attribute WHERE folded = lower(%s)"
            f" AND (attrelid, attname) = (relation, {schema_of(self._config)}.column_of(t, field))"
        )
        return dict(source.execute(query, [self._kind]).fetchall())

    def _values(
        self, source: postgres.Connection, page: list[_Row], name: str, type: str | None, keys: KeyKind | None
    ) -> list[KeyValue]:
        """As an event has them: 7 and "7" are different keys."""
        if type is None:
            return [self._published(row, name, keys) for row in page]
        query = f"SELECT to_json(unnest(%s::text[])::{type.replace('%', '%%')})::text"
        try:
            found = source.execute(query, [[row.cells[name] for row in page]]).fetchall()
        except (psycopg.DataError, psycopg.IntegrityError) as error:
            if len(page) == 1:
                raise self._refuse(page[0].line, f"{name}: {error.diag.message_primary}") from None
            halves = page[: len(page) // 2], page[len(page) // 2 :]
            return [value for half in halves for value in self._values(source, half, name, type, keys)]
        return [exact_json.decode(value) for (value,) in found]

    def _published(self, row: _Row, name: str, keys: KeyKind | None) -> KeyValue:
        value = row.cells[name]
        if keys == "text" or (keys is None and not _NUMBER.fullmatch(value)):
            return value
        if keys is None:
            raise self._refuse(
                row.line, f'is {name} published as {value} or as "{value}"? Say --keys number or --keys text'
            )
        if not _NUMBER.fullmatch(value):
            raise self._refuse(row.line, f"{name} is {value:.100}, which is not a number")
        return Decimal(value)


def _cell(written: str) -> str:
    text = written.strip().strip("\ufeff\x1a")
    found = _PROTECTED.fullmatch(text)
    return text if found is None else found[1] or found[2] or ""


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
