"""A real registry, through its Confluent API. The stand-in of the other tests is there to fail on demand."""

import json
import socket
import tarfile
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from laneway.ops.stack import java
from laneway.ops.stack.process import Command, running
from laneway.schemas.avro.decoder import AvroDecoder, Undecodable
from laneway.schemas.config.settings import RegistrySettings
from laneway.schemas.events.wire import make_event
from laneway.sinks.base import APPLIED, Unavailable
from tests.schemas.avro.apache import confluent_header, record, write
from tests.schemas.avro.test_deployment import NOTE, sink_of
from tests.support.waiting import until


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apicurio")
    [archive] = java.jars("apicurio", "Apicurio Registry", folder=Path(__file__).parent).glob("*.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    [jar], log = folder.glob("*-runner.jar"), folder / "server.log"
    command = Command([java.home() / "bin/java", *java.QUICK_START, *settings, "-jar", jar], folder)
    with running(command, log) as server:
        until(lambda: server.poll() is not None or "Listening on" in log.read_text(), message=log.read_text)
        assert server.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}/apis/ccompat/v7"


def test_a_schema_is_registered_read_back_and_kept_compatible(url, log, save):
    options, event = log.create(), make_event("note", {"id": 1}, 1, {"text": "é"})

    def send(schema):
        with sink_of(options, save(schema), schema_registry={"url": url}) as sink:
            sink.open()
            return sink.write([event])

    assert send(NOTE) == send(NOTE) == [APPLIED]
    with SchemaRegistryClient({"url": url}) as client:
        client.set_compatibility(subject := f"{log.destination}-value", "BACKWARD")
        with pytest.raises(Unavailable) as caught:
            send(record("note", id="long", text="bytes", more="int"))
        assert caught.value.code == "schema_refused"
        assert send(record("note", id="long", text="string", tag=("string", "none"))) == [APPLIED]
        assert client.get_versions(subject) == [1, 2]

        values = [message.value() for message in log.messages()]
        ours = AvroDecoder(registry=RegistrySettings(url=url))
        theirs = AvroDeserializer(client, conf={"subject.name.strategy.type": "TOPIC"})
        expected = [{"id": 1, "text": "é"}] * 2 + [{"id": 1, "text": "é", "tag": "none"}]
        assert [json.loads(ours.decode(value)) for value in values] == expected
        assert [theirs(value, SerializationContext(log.destination, "value")) for value in values] == expected


def test_references_are_followed_and_an_unknown_id_is_the_values_fault(url):
    with SchemaRegistryClient({"url": url}) as client:
        client.register_schema("part", Schema(json.dumps(NOTE), "AVRO"))
        box = Schema(json.dumps(record("box", it="note")), "AVRO", [SchemaReference("note", "part", 1)])
        number = client.register_schema("box", box)
    decoder, body = AvroDecoder(registry=RegistrySettings(url=url)), write(NOTE, {"id": 1, "text": "a"})
    assert decoder.decode(confluent_header(number) + body) == b'{"it":{"id":1,"text":"a"}}'
    with pytest.raises(Undecodable):
        decoder.decode(confluent_header(4711) + body)
