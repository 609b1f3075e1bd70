"""The cursor of a backfill or a verification."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ...origins.base import Model, Place
from ...origins.tables import Key

Stage = Literal["begin", "orphans", "records", "filtered", "held", "end"]


class Cursor(Model):
    stages: tuple[Stage, ...]
    """The present one, and those after it."""
    table: int = 0
    """How many of the origins this stage is done with."""
    place: Place = Place()
    busy: tuple[Key, ...] = ()
    held_after: str = ""
    ranges: tuple[tuple[Key | None, Key | None], ...] = ()
    """The first and the last key of each of its parts, while those fill a table."""
    keys: int = 0
    covering: bool = False
    """Whether it has taken on doubts, and so must leave no record out."""
    listed: bool = False
    """Whether it looks for orphans."""
    removing: tuple[str, ...] = ()
    """The types whose orphans it removes."""
    rewriting: tuple[str, ...] = ()
    """Those of which the copy has so little that comparing would be wasted."""
    skipped: tuple[str, ...] = ()
    taken: int = 0
    again: dict[str, int] = Field(default_factory=dict)
    """The keys that the listing has taken, and what it has counted that it would count again."""
    tallies: dict[str, dict[str, int]] = Field(default_factory=dict)
    """By type: what decides about its removals and its doubts."""

    @model_validator(mode="before")
    @classmethod
    def _from_first_format(cls, fields: Any) -> Any:
        """It had no stages. Only a verification's had `taken`, and its orphans came last."""
        if not isinstance(fields, Mapping) or "stages" in fields:
            return fields
        common = {"table": fields.get("table", 0), "keys": fields.get("keys", 0)}
        place = {name: fields[name] for name in ("after", "percent", "stretch") if name in fields}
        if "taken" not in fields:
            place |= {"listed": fields["listed"], "scanned": fields["scanned"] or fields["replayed"]}
            return common | {"stages": ["records", "end"], "place": place, "busy": fields["busy"]}
        place["listed"] = fields["taken"]
        return common | {"stages": ["records", "orphans", "end"], "place": place, "again": fields["listed"]}

    def moved(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def next_origin(self) -> Self:
        return self.moved(table=self.table + 1, place=Place(), busy=(), held_after="", ranges=())

    def next_stage(self) -> Self:
        return self.next_origin().moved(stages=self.stages[1:], table=0)

    def tally(self, type: str) -> Mapping[str, int]:
        return self.tallies.get(type, {})

    def plus(self, type: str, counts: Mapping[str, int]) -> Self:
        tally = self.tally(type)
        added = {name: tally.get(name, 0) + n for name, n in counts.items() if n}
        return self.moved(tallies=self.tallies | {type: {**tally, **added}}) if added else self
