"""The SQL that lets a record be written again at the version that it has.

A row's version cannot be changed, but of two rows with one version the engine keeps the later. So a record is
reopened with a copy of its row that has `_format = 0`, and such a row fences only the versions below its own.
Between partitions the later row does not win: each gets a copy, and those that the write misses are deleted.
"""

from collections.abc import Sequence

from .table import Identity, Table, literal, qualified, quoted


class Reopening:
    """Each of `rows` is a record's identity with a version after it."""

    def __init__(self, table: Table, rows: Sequence[Identity]) -> None:
        self._table, self._name = table, qualified(table.name)
        self._among = f"({table.key_sql}, _version) IN ({table.values([*table.key, '_version'], rows)})"

    def mark(self) -> str:
        columns = ", ".join(quoted(name) for name in self._table.columns if name != "_format")
        return f"INSERT INTO {self._name} ({columns}, _format) SELECT {columns}, 0 {self._last_rows()}"

    def marks(self) -> str:
        """A FROM item: for each record, whether it is `_open`, and the partitions that end in a copy."""
        key = self._table.key_sql
        return (
            f"(SELECT {key}, max(_format) = 0 AS _open, groupArrayIf(_place, _format = 0) AS _places FROM "
            f"(SELECT {key}, _format, _partition_id AS _place {self._last_rows()}) GROUP BY {key})"
        )

    def clear(self, partition: str) -> str:
        return (
            f"DELETE FROM {self._name} WHERE _partition_id = {literal(partition)} AND {self._among} "
            "SETTINGS allow_nondeterministic_mutations = 1"  # Any subquery counts as that.
        )

    def _last_rows(self) -> str:
        return (
            f"FROM {self._name} WHERE {self._among} "
            f"ORDER BY _block_number DESC LIMIT 1 BY {self._table.key_sql}, _partition_id"
        )
