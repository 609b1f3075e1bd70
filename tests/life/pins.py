"""The oracle's own account of which fields a table's records must have.

They are the table's columns at the last `laneway init`, under their names then, less those dropped since.
A column is known by its stem, the part of its name before any underscore, which a rename here keeps.

One case has two right answers. If a table is replaced or restored while a column has another name than its
field, the database cannot tell that from one column dropped and another added. The field may then flow or
not, but alike for all records of all copies.
"""

from itertools import combinations

#: The column of `items` that the configuration leaves out.
HIDDEN = "hidden"
_COLUMNS = """
    SELECT relname, concat(current_database(), c.oid), array_agg(attname::text ORDER BY attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relname IN ('items', 'readings', 'extras') AND relnamespace = 'public'::regnamespace GROUP BY 1, 2
"""


def stem(column):
    return column.partition("_")[0]


class Pins:
    def __init__(self, source):
        """As `init` takes them."""
        tables = source.execute(_COLUMNS).fetchall()
        self.fields = {table: {stem(it): it for it in names if it != HIDDEN} for table, _, names in tables}
        self._unsure = set()
        self.settle(source)

    def settle(self, source):
        """After a check, by when Laneway has seen the tables as they are."""
        self._identities = {table: identity for table, identity, _ in source.execute(_COLUMNS)}
        self._misnamed = set()
        self.observe(source)

    def observe(self, source):
        """After each move."""
        self._present = set()
        for table, identity, names in source.execute(_COLUMNS):
            self._present |= {(table, stem(name)) for name in names}
            self._misnamed |= {(table, it) for it, field in self.fields[table].items() if field not in names}
            if identity != self._identities[table]:
                self._unsure |= {each for each in self._misnamed if each[0] == table}

    def readings(self):
        """Each right answer: by table, the field of each stem."""
        unsure = sorted(self._unsure & self._present)
        for lost in (each for count in range(len(unsure) + 1) for each in combinations(unsure, count)):
            yield {
                table: {it: field for it, field in fields.items() if (table, it) not in lost}
                for table, fields in self.fields.items()
            }
