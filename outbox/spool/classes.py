"""The two drain classes. A row's class depends on its link key alone, so a lane is never in both.

The patterns are kept in the file, and change there together with the class of every owed row. So processes
whose configurations differ still agree.
"""

import fnmatch
import json
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from .file import File


@lru_cache(maxsize=8)
def matcher(stored: str) -> Callable[[str], object]:
    """Gives None for a link key of the bulk class."""
    # Only `*` is special. What `translate` makes of it never backtracks.
    patterns = [fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern)) for pattern in json.loads(stored)]
    return re.compile("|".join(patterns) or "(?!)").fullmatch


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
