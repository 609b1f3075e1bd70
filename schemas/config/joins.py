"""The syntax of a joined type: `:keys` in its query, and the entries of `refresh_on`."""

import re
from typing import Any, NamedTuple

_NAME = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
_TABLE = rf"{_NAME}(?:\.{_NAME})?"
_EQUALITY = re.compile(
    rf"\s*({_TABLE})\.({_NAME})\s*=\s*({_TABLE})\.({_NAME})\s*(AND\b(?=.)|\Z)", re.I | re.S
)
_TOKEN = re.compile(
    r"""[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | --[^\n]* | /\*.*?\*/ | (\$(?:[^\W\d]\w*)?\$).*?\1
    | :: | :keys\b | \w[\w$]* | .""",
    re.VERBOSE | re.DOTALL,
)


class Join(NamedTuple):
    """Tables are as SQL writes them, and columns as the catalog does."""

    table: str
    columns: tuple[str, ...] = ()
    other: str | None = None
    """None if a foreign key is to tell."""
    other_columns: tuple[str, ...] = ()


def parse_join(text: str) -> Join:
    if re.fullmatch(_TABLE, text.strip()):
        return Join(text.strip())
    pairs, at = [], 0
    while found := _EQUALITY.match(text, at):
        pairs.append(found.groups())
        at = found.end()
    if not pairs or at < len(text) or len({(pair[0], pair[2]) for pair in pairs}) > 1:
        raise ValueError(
            'write a table, or its join as "lines.order_id = orders.id"; with AND between several columns, '
            "keep each table on its side"
        )
    ours, theirs = (tuple(_column(pair[n]) for pair in pairs) for n in (1, 3))
    return Join(pairs[0][0], ours, pairs[0][2], theirs)


def refresh_entries(value: Any) -> list[dict[str, Any]]:
    """Each entry in its long form."""
    entries = [
        entry if isinstance(entry, dict) else {"on": entry}
        for entry in (value if isinstance(value, list | tuple) else [value])
    ]
    for entry in entries:
        columns = entry.get("columns", ["any"])
        listed = isinstance(columns, list) and 0 < len(columns) <= 100
        named = listed and all(isinstance(name, str) for name in [entry.get("on"), *columns])
        if not named or set(entry) - {"on", "columns", "all"}:
            raise ValueError(
                'an entry is "customers", or { on = "customers", columns = ["name"] } with 1 to 100 columns'
            )
        if (parse_join(entry["on"]).other and "all" in entry) or entry.get("all", True) is not True:
            raise ValueError('to refresh every document, write { on = "rates", all = true }, with no join')
    return entries


def around_keys(query: str) -> list[str]:
    """The text before, between and after each `:keys` that is not in a string or a comment."""
    parts, ended, depth, last = [""], False, 0, ""
    for token in (found[0] for found in _TOKEN.finditer(query)):
        depth += (token == "(") - (token == ")")
        if not depth and token.lower() in ("limit", "fetch") and last not in (".", "as"):
            raise ValueError(f"remove the last {token}: the documents that it cuts off would be deleted")
        last = token.strip().lower() or last
        if token == ";":
            ended = True
        elif ended and not (token.isspace() or token.startswith(("--", "/*"))):
            raise ValueError("write one SELECT statement")
        elif token == ":keys":
            parts.append("")
        else:
            parts[-1] += token
    if len(parts) == 1:
        raise ValueError("say where the wanted keys go, as in WHERE orders.id IN :keys")
    return parts


def has_inner_star(query: str) -> bool:
    """Whether a subquery selects `*`. That of an EXISTS returns nothing, and does not count."""
    counts: list[bool] = []
    last = ""
    for token in (found[0].lower() for found in _TOKEN.finditer(query)):
        if token == "(":
            counts.append(last != "exists")
        elif token == ")":
            counts = counts[:-1]
        elif token == "*" and last in ("select", "distinct", ",", ".") and counts and all(counts):
            return True
        last = token.strip() or last
    return False


def _column(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name.lower()
