"""Judging a column whole must give what judging each of its values gives."""

from decimal import Decimal
from itertools import product

import pytest

from laneway.sinks.clickhouse.columns import usual_values
from laneway.sinks.clickhouse.values import converter

pytestmark = pytest.mark.quick

ID, NOON = "0a1b2c3d-0000-4000-8000-00000000000f", "2024-02-29T12:00:00"
VALUES = [
    *(None, True, 0, -1, 127, 128, 255, 256, -129, "", "é", "7", [], ["a"]),
    *map(Decimal, ("999.99", "-1000.0", "1e2", "0.001", "1.500", "0e9", "1e999999", "1e-999999")),
    *(ID, ID.upper(), ID[:-1] + "g", f"{ID}\n{ID}", ID.replace("-", "0", 1)),
    *(NOON + end for end in ("Z", "+00:00", "+01:00", "", ".123Z", ".1234Z", ".Z", "Z\n", f"Z\n{NOON}Z")),
    *(f"{day}T00:00:00Z" for day in ("2023-02-29", "1969-12-31", "2107-01-01")),
    "2024-01-01T24:00:00Z",
]
TYPES = {
    "Int8": -1,
    "Nullable(UInt8)": 255,
    "LowCardinality(Nullable(String))": "é",
    "String": "",
    "Decimal(5, 2)": Decimal("1.500"),
    "Nullable(Decimal(5, 2))": Decimal("1e2"),
    "UUID": ID,
    "DateTime('UTC')": f"{NOON}+00:00",
    "Nullable(DateTime64(3, 'Asia/Tokyo'))": f"{NOON}.123Z",
    "Array(Nullable(String))": None,
    "FixedString(2)": None,
}


@pytest.mark.parametrize(("declared", "example"), TYPES.items())
def test_what_passes_whole_is_what_the_converter_gives(declared, example):
    passed = []
    for pair in product(VALUES, repeat=2):
        if (usual := usual_values(declared, list(pair))) is not None:
            assert repr(usual) == repr(list(map(converter(declared), pair)))
            passed.append(pair)
    assert (example, example) in passed if example is not None else not passed
