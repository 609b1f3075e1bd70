from contextlib import closing

import pytest

from laneway.runtime.errors import LanewayError
from laneway.streams import ledger
from laneway.streams.effects.enrolment import enrol
from laneway.streams.effects.link_file import LinkFile
from laneway.streams.effects.links import adopt
from tests.streams.effects.rig import http_target
from tests.support.crm import Fault

SPELLINGS = [
    b"id,remote_id\n7,caf\xc3\xa9\n8,007\n",
    b'\xef\xbb\xbfName;Remote ID; ID \r\nx;caf\xc3\xa9;7\r\n;;\r\n"a;\nb";="007";08\r\nnone;;9\r\n\x1a',
    "sep=\t\rExport of contacts\r\rid\tremote-id\r7\tcafé\rid\tremote-id\r8\t'007".encode("utf-16"),
    '\ufeff"id","remote_id"\n7,café\n8,007'.encode(),
    '\ufeff"id","remote_id"\n7,café\n8,007'.encode("utf-16-be"),
]
REFUSALS = {
    "id,remote_id\n7,1.23E+15": "line 2: remote_id is 1.23E.15, as a spreadsheet shows",
    "id,remote_id\n7,a\n7x,b": "line 3: id: invalid input syntax for type integer",
    "id,remote_id\n7,a,b": "line 2: it has more cells",
    'id,remote_id\n7,"a\n8,b': "not valid CSV",
    "id,remote_id\n,a": "line 2: id is empty",
    "id,crm\n7,a": "needs a header with the columns id, remote_id",
    "id,remote_id\n7,caf\udce9": "--encoding cp1252",
    "id,remote_id\n7,a\n7,b": "line 2: the file gives contact .* more than one remote id",
    "id,remote_id\n7,a\n8,a": "line 2: the file gives the remote id a to more than one",
    "id,remote_id\n7,a\n1,b": "line 3: contact .* is linked to contact-1 already",
    "id,remote_id\n7,contact-1": "line 2: the remote id contact-1 belongs to",
    "id,remote_id\n2,a": "line 2: a create of contact .* has no result",
}


@pytest.fixture
def load(rig, crm, tmp_path):
    rig.sql("CREATE TABLE contacts (id int PRIMARY KEY)")
    types = {"contact": {"table": "contacts"}, "note": {"key": ["id"]}}
    rig.start(types, crm=http_target(crm.url))

    def run(content, kind="contact", keys=None):
        (tmp_path / "links.csv").write_bytes(content)
        rows = LinkFile(rig.config, kind, ["id"], tmp_path / "links.csv").read(None, keys)
        with closing(ledger.connect(rig.config)) as connection:
            return adopt(connection, enrol(rig.config, "crm").target_id, rows, dry_run=False)

    return run


@pytest.mark.quick
def test_spreadsheets_spellings_give_the_same_links(rig, load):
    assert [load(content) for content in SPELLINGS] == [(2, 2), *[(2, 0)] * 4]
    assert rig.links() == {7: "café", 8: "007"}


def test_a_bad_file_names_its_line_and_imports_nothing(rig, crm, load):
    rig.send(1)
    rig.settle()
    crm.script(Fault(drop="after"))
    rig.send(2)
    rig.until(rig.dead)
    for content, message in REFUSALS.items():
        with pytest.raises(LanewayError, match=message):
            load(content.encode(errors="surrogateescape"))
    assert rig.links() == {1: "contact-1"}


def test_the_kind_of_a_published_key_is_never_guessed(rig, load):
    with pytest.raises(LanewayError, match="--keys number or --keys text"):
        load(b"id,remote_id\n7,a", "note")
    load(b"id,remote_id\n7,a", "note", "number")
    load(b"id,remote_id\n7,b", "note", "text")
    assert rig.sql("SELECT subject FROM laneway.links ORDER BY remote_id") == [('{"id":7}',), ('{"id":"7"}',)]
