"""A filter selects the same records in Python and in Postgres."""

from decimal import Decimal
from itertools import product
from random import Random

import psycopg

from laneway.schemas.config.filters import Parser
from laneway.schemas.config.where import Where, as_sql, matcher
from laneway.streams.origins.scope import Scope

VALUES = {
    "n": {"1": 1, "1.0": Decimal("1.0"), "-2": -2, "10": 10, "9.5": Decimal("9.5")},
    "t": {"''": "", "'a'": "a", "'B'": "B", "'10'": "10", "'9'": "9", "'é%s'": "é%s", "'null'": "null"},
    "b": {"true": True, "false": False},
}
ROWS = [
    dict(zip(VALUES, row, strict=True))
    for row in product(*([*each.values(), None] for each in VALUES.values()))
]
TABLE = 'CREATE TEMPORARY TABLE r (id integer, n numeric, t text COLLATE "C", b boolean)'


def formula(random, depth):
    if depth and (form := random.choice(["not {}", "not ({})", "{} and {}", "({} or {})", "{} or {}", None])):
        return form.format(formula(random, depth - 1), formula(random, depth - 1))
    field = random.choice("ntb")
    tests = ["= {}", "!= {}", "in ({}, {})", "not in ({})", "is null", "is not null"]
    tests += [""] if field == "b" else ["< {}", "<= {}", "> {}", ">= {}"]
    return f"{field} {random.choice(tests).format(*random.choices(list(VALUES[field]), k=2))}"


def test_random_filters_and_ranges_select_the_same_in_python_and_in_postgres(shop):
    random = Random(3)
    with psycopg.connect(shop.source) as source:
        source.execute(TABLE)
        rows = [(id, *row.values()) for id, row in enumerate(ROWS)]
        source.cursor().executemany("INSERT INTO r VALUES (%s, %s, %s, %s)", rows)

        def in_postgres(tree):
            text, values = as_sql(tree, str)
            return [id for (id,) in source.execute(f"SELECT id FROM r WHERE {text} ORDER BY id", values)]

        def in_python(matches):
            return [id for id, row in enumerate(ROWS) if matches(row)]

        sizes = set()
        for _ in range(1000):
            text = formula(random, 3)
            selected = in_postgres(tree := Parser(text, of_columns=True).filter())
            assert selected == in_python(Where(text).matches) == in_python(matcher(tree)), text
            sizes.add(len(selected))
        assert len(sizes) > len(ROWS) / 2

        for _ in range(200):
            order = random.sample("nt", 2)
            first, last = (
                {
                    field: random.choice(list(VALUES[field].values()))
                    for field in order[: random.randint(1, 2)]
                }
                for _ in range(2)
            )
            tree = Scope(first=first, last=last).range(order)
            assert in_postgres(tree) == in_python(matcher(tree)), tree
