"""Apache Avro's own library, as the other party."""

import io
import json

import avro.io
import avro.schema


def record(name="order", /, **fields):
    """A field is a type, or a pair of a type and its default."""
    listed = [
        {"name": key, "type": kind[0], "default": kind[1]}
        if isinstance(kind, tuple)
        else {"name": key, "type": kind}
        for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def parse(schema):
    return avro.schema.parse(json.dumps(schema))


def single_object_header(schema):
    """The canonical form has a logical type as its bare primitive. This library leaves it as an object."""

    def bare(node):
        return node["type"] if {"logicalType", "json"} & node.keys() and node["type"] != "fixed" else node

    return b"\xc3\x01" + parse(json.loads(json.dumps(schema), object_hook=bare)).fingerprint("CRC-64-AVRO")


def confluent_header(number):
    return b"\0" + number.to_bytes(4)


def write(schema, datum):
    body = io.BytesIO()
    avro.io.DatumWriter(parse(schema)).write(datum, avro.io.BinaryEncoder(body))
    return body.getvalue()


def read(schema, body, reader=None):
    stream = io.BytesIO(body)
    datum = avro.io.DatumReader(parse(schema), parse(reader or schema)).read(avro.io.BinaryDecoder(stream))
    assert stream.read() == b""
    return datum
