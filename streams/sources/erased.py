"""Where an erased record lies in a foreign topic, so that no reader takes it from there again.

Its version would not do: that changes with the source's settings, and a record that cannot be read has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import psycopg

from ...runtime.errors import LanewayError
from ...runtime.postgres import complaint
from ..ledger.erasures import Erasures
from ..topics.continuity import kafka_id
from .records import Record


def place_name(topic_id: str, partition: int, what: str | bytes) -> str:
    """What the ledger notes an offset under, for a record or for a lane that holds that record alone."""
    return f"{kafka_id(topic_id)} {partition} {what if isinstance(what, str) else what.hex()}"


@dataclass(frozen=True)
class Erased:
    erasures: Erasures
    topic_id: str

    def among(self, records: Sequence[Record], names: Sequence[str | bytes]) -> set[int]:
        """The indexes of those that lie before an erasure of the record or the lane in `names`."""
        places = {
            (place_name(self.topic_id, record.partition, name), record.offset): index
            for index, (record, name) in enumerate(zip(records, names, strict=False))
            if name
        }
        try:
            return {places[place] for place in self.erasures.covered(list(places))}
        except psycopg.Error as error:
            raise LanewayError(f"the ledger is unavailable: {complaint(error)}") from None
