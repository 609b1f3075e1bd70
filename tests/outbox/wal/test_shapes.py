import pytest

from laneway.outbox.capture.registry import Type
from laneway.outbox.relays.wal.layouts import Layout, Places
from laneway.outbox.relays.wal.pgoutput import Attribute, Relation
from laneway.outbox.relays.wal.shapes import Shape


@pytest.mark.quick
@pytest.mark.parametrize("tenant", [None, "org"])
def test_a_dropped_key_or_tenant_makes_an_event_that_names_no_record(tenant):
    kind = Type("thing", "thing", {}, ["id"], tenant, ["", "-", ""], ["a", "b"])
    names = ["a", "b", "id"] if tenant else ["a", "b"]
    relation = Relation(1, "public", "things", True, [Attribute(name, 25, True) for name in names])
    places = {name: at for at, name in enumerate(names)}
    shape = Shape(Layout(kind, 1000, 2, 4, []), 0, relation, Places(places, places, True), {25: "text"}, None)
    [made] = shape.events([(0, 0, 0, None, [name.encode() for name in names], None)])
    assert made[3:6] == (b'{"id":null}', None, b"a-b")
