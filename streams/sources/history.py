"""What a change envelope says has happened to its row."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ...schemas.events.event import (
    CHANGED_HEADER,
    MAX_CHANGED_BYTES,
    OLD_HEADER,
    WITHHELD,
    Headers,
)
from ...schemas.events.wire import change_headers

Row = dict[str, Any]
_CHANGES = {"c": "insert", "u": "update", "d": "delete", "r": "snapshot"}


class History(NamedTuple):
    change: str
    changed: list[str] | None = None
    old: Row | None = None
    withheld: bool = False
    """It should have old values, and they cannot be given."""

    def headers(self, room: int) -> Headers:
        """Old values may take `room` bytes."""
        found = dict(change_headers(self.change, self.changed, self.old))
        if len(found.get(CHANGED_HEADER) or b"") > MAX_CHANGED_BYTES:
            del found[CHANGED_HEADER]
        if self.withheld or len(found.get(OLD_HEADER) or b"") > room:
            found[OLD_HEADER] = WITHHELD
        return list(found.items())


#: A tombstone follows its row's delete, which has told of that.
TOMBSTONE = History("snapshot")


def history_of(
    operation: str,
    before: Any,
    after: Any,
    asked: bool | Collection[str],
    is_placeholder: Callable[[Any], bool] = lambda value: False,
    convert: Callable[[Row], Row] = dict,
) -> History:
    """`asked` is the source's `old_values`. A placeholder in `after` stands for an unchanged value."""
    change, changed = _CHANGES[operation], None
    if change in ("insert", "snapshot"):
        return History(change)
    if not (before and isinstance(before, dict)):
        return History(change, withheld=bool(asked))
    if change == "update":
        changed = [
            name
            for name in after | before
            if name not in before
            or name not in after
            or not (_same(before[name], after[name]) or is_placeholder(after[name]))
        ]
    if not asked:
        return History(change, changed)
    names = [it for it in (before if changed is None else changed) if asked is True or it in asked]
    old = {name: before.get(name) for name in names}
    try:
        if not any(map(is_placeholder, old.values())):
            return History(change, changed, convert(old))
    except ValueError:  # The row as it is now may be fine, and is not held up by the one that it was.
        pass
    return History(change, changed, withheld=True)


def _same(one: Any, other: Any) -> bool:
    """To Python, true is 1 and 1.0 is 1.00."""
    return bool(one == other) and (type(one) is str or repr(one) == repr(other))
