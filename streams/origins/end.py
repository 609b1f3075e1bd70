"""The present end of an origin: where in the topic all that is committed now will have arrived.

A change to a joined document starts as a dirty mark, leaves that for the outbox, and the outbox for the
topic. It leaves each place only once the next one has it. So the places are read in that same order: a change
that moves while we look is then met twice, never missed. Under the WAL relay, a signal marks the end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...outbox.relays.wal import signals
from ...runtime.kafka import Topic
from ...runtime.postgres import Connection
from ..topics.offsets import Offsets


@dataclass(eq=False)
class End:
    """It is fixed by the first call of `locate`."""

    marked: Sequence[str] = ()
    """The types, in lower case, whose changes start as marks."""
    horizon: int | None = None
    """No version above this is before it."""
    through_outbox: bool = True
    topic: Topic | None = None
    offsets: dict[int, int] = field(default_factory=dict)
    _last_mark: int | None = None
    _signal: int | None = None

    def locate(
        self, source: Callable[[], Connection], schema: str, offsets: Offsets, topic: Topic
    ) -> str | None:
        """What is not in the topic yet. Once nothing is, `offsets` says where in `topic` it ends."""
        if topic == self.topic:
            return None
        if self.through_outbox and (reason := self._in_source(source(), schema)):
            return reason
        self.offsets, self.topic = offsets.ends(topic), topic
        return None

    def _in_source(self, source: Connection, schema: str) -> str | None:
        seconds = 0.0
        if self.horizon is None:
            if dirty := self._dirty(source, schema):
                return dirty
            self._signal = self.horizon = signals.send(source, schema)
            seconds = signals.PROMPT_SECONDS
        if self._signal:
            if (reply := signals.reply(source, schema, self._signal, seconds)) is None:
                self._signal = self.horizon = None  # A crash or a restore has taken it back.
            return None if reply and reply.version else signals.BEHIND
        # A WAL relay that is handing over has a last signal to answer.
        unanswered = f"FROM {schema}.signals WHERE version IS NULL"
        if self.horizon is None:
            [(self.horizon,)] = source.execute(
                f"SELECT greatest(max(version), (SELECT max(id) {unanswered}), 0) FROM {schema}.outbox"
            )
        [(version, signal)] = source.execute(
            f"SELECT (SELECT version FROM {schema}.outbox WHERE version <= %(horizon)s ORDER BY 1 LIMIT 1),"
            f" (SELECT min(id) {unanswered} AND id <= %(horizon)s)",
            {"horizon": self.horizon},
        )
        return in_outbox(version) if version else signals.BEHIND if signal else None

    def _dirty(self, source: Connection, schema: str) -> str | None:
        if not self.marked:
            return None
        if self._last_mark is None:
            [(self._last_mark,)] = source.execute(f"SELECT coalesce(max(id), 0) FROM {schema}.dirty")
        row = source.execute(
            f"SELECT type, error FROM {schema}.dirty LEFT JOIN {schema}.routes USING (type, route)"
            " WHERE type = ANY (%s) AND coalesce(origin, id) <= %s LIMIT 1",
            [list(self.marked), self._last_mark],
        ).fetchone()
        if row is None:
            return None
        why = f"they cannot be refreshed: {row[1]}" if row[1] else "`laneway status` shows the relay"
        return f"documents of '{row[0]}' are still marked dirty; {why}"


def in_outbox(version: int) -> str:
    return f"version {version} is still in the outbox; `laneway status` shows the relay"
