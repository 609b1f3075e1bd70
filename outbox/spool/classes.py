"""The two drain classes. A row's class depends on its link key alone, so a lane is never in both.

The patterns are kept in the file, and change there together with the class of every owed row. So processes
whose configurations differ still agree.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from .file import File


@lru_cache(maxsize=8)
def matcher(stored: str) -> Callable[[str], object]:
    """Gives None for a link key of the bulk class."""
    patterns = [_expression(pattern) for pattern in json.loads(stored)]
    return re.compile("|".join(patterns) or "(?!)", re.DOTALL).fullmatch


def _expression(pattern: str) -> str:
    """Only `*` is special. Each inner part takes its first match, so nothing backtracks."""
    first, *rest = map(re.escape, pattern.split("*"))
    return (
        first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + "".join(f".*{part}" for part in rest[-1:])
    )


def adopt(file: File, patterns: Sequence[str]) -> None:
    stored = json.dumps(sorted(patterns))
    with file.reading():
        if file.one("SELECT urgent FROM spool") == (stored,):
            return
    matches = matcher(stored)
    with file.writing() as db:
        db.create_function("is_urgent", 1, lambda link_key: matches(link_key) is not None)
        db.execute("UPDATE events SET urgent = 1 - urgent WHERE state < 4 AND urgent != is_urgent(link_key)")
        db.execute("UPDATE spool SET urgent = ?, generation = generation + 1", (stored,))
