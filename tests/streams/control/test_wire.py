"""Commands as people and programs really write them."""

import io
import json
from importlib.resources import files

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laneway.schemas.commands import Receipt, Refusal
from laneway.schemas.commands.wire import read_command, read_receipt, salvage_id, write_command, write_receipt

pytestmark = pytest.mark.quick
SELECT = {"target": "reporting", "type": "order", "ids": [2, 10], "before": "2026-01-31T09:30:00Z"}
PLAIN = json.dumps({"id": "é", "command": "requeue", "select": SELECT}, indent=2, ensure_ascii=False)
AVRO = write_command(read_command(PLAIN.encode()))


def command(**fields):
    return json.dumps({"id": "x", "command": "discard", **fields}).encode()


@pytest.mark.parametrize(
    "value",
    [
        AVRO,
        f" \t{PLAIN}\n".replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        b'{"select": {"before": "2026-01-31 10:30+01:00", "ids": ["10", 2, 2], "type": "ORDER",'
        b' "target": "Reporting"}, "all": false, "actor": null, "command": "Requeue", "id": "\\u00e9"}',
    ],
)
def test_another_spelling_is_the_same_command(value):
    found = read_command(value)
    assert (found.id, found.content) == ("é", {"command": "requeue", "select": SELECT})


REFUSED = {
    "select.targt: unknown key; did you mean 'target'?": command(select={"targt": "a"}),
    "dryrun: unknown key; did you mean 'dry_run'?": command(all=True, dryrun=True),
    "did you mean 'requeue'?": command(all=True, command="requeu"),
    "say which dead letters": command(),
    "select is empty": command(select={}),
    "not both": command(all=True, select={"target": "a"}),
    "select.tenant: is null": command(select={"target": "a", "tenant": None}),
    "select.link_key: is empty": command(select={"link_key": ""}),
    "select.ids: must be a list of 1 to": command(select={"ids": []}),
    "positive whole number": command(select={"ids": [True]}),
    "select.target: must be one piece of text": command(select={"target": ["a", "b"]}),
    "select.before: write a time with its zone": command(select={"before": "2026-01-31"}),
    "swap them": command(select={"before": "2020-01-01T00:00Z", "after": "2021-01-01T00:00Z"}),
    "all: must be a valid boolean": command(all="false"),
    "dry_run: must be a valid boolean": command(all=True, dry_run=None),
    "U+0000": command(select={"tenant": "a\0"}),
    "surrogate": command(all=True, actor="\ud800"),
    "all: is given twice": b'{"id": "x", "command": "discard", "all": false, "all": true}',
    "at most 262144 bytes": command(all=True) + b" " * 300_000,
    "nested too deeply": b'{"id": "x", "select": ' + b"[" * 100_000,
    "too large": b'{"id": "x", "select": {"ids": [' + b"9" * 5000 + b"]}}",
    "not valid JSON": command(all=True)[:-1],
    "is not UTF-8": b'{"id": "x", "actor": "\xe9"}',
    "fingerprint 0000000000000000 is unknown": AVRO[:2] + bytes(8) + b"\x02x",
    "cut short": AVRO[:10] + b"\x02x",
    "bytes follow": write_command(read_command(command(all=True))) + b"\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_finds_the_id(cause):
    with pytest.raises(Refusal) as refusal:
        read_command(REFUSED[cause])
    assert cause in str(refusal.value)
    assert salvage_id(REFUSED[cause]) == "x"


def test_the_shipped_schema_is_all_that_a_sender_needs():
    schema = json.loads(files("laneway.schemas").joinpath("command.v1.avsc").read_text())
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, {"id": "x", "command": "discard", "select": {"ids": [3]}})
    found = read_command(bytes.fromhex("c30115e23976e0b7474c") + body.getvalue())
    assert found == read_command(command(select={"ids": [3]}))
    assert write_receipt(Receipt(id=None, status="done", matched=0), True)[2:10].hex() == "59fca6b8e06fad3d"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*SELECT, "after", "\ud800"]), inner),
    max_leaves=5,
)
DAMAGED = st.builds(
    lambda whole, at, noise: whole[:at] + noise + whole[at + len(noise) :],
    *(st.sampled_from([AVRO, PLAIN.encode()]), st.integers(0, 100), st.binary(max_size=12)),
)
FIELDS = st.dictionaries(st.sampled_from(["id", "command", "select", "all", "actor", "\ud800"]), JSON)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.binary() | DAMAGED | FIELDS.map(lambda fields: command(**fields)))
def test_any_record_is_a_command_or_gets_a_receipt(value):
    try:
        found = read_command(value)
    except Refusal as refusal:
        receipt = Receipt(id=salvage_id(value), status="refused", matched=0, error=str(refusal))
        assert [read_receipt(write_receipt(receipt, as_avro)) for as_avro in (True, False)] == [receipt] * 2
    else:
        assert read_command(write_command(found)) == found
