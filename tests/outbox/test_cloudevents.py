from datetime import timedelta

from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event


def test_the_cloudevents_sdk_reads_our_events(relayed):
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    versions = [
        relayed.publish({"id": "ü", "n": 1}, tenant="acme", metadata={"a": 1}, traceparent=trace),
        relayed.publish({"id": "ü"}, tenant="acme", op="delete"),
    ]
    relayed.start()
    records = {record.receipt: record for record in relayed.drained()}
    upsert, delete = (
        from_kafka_event(KafkaMessage(headers=record.headers, key=record.key, value=record.value))
        for record in map(records.get, versions)
    )
    for event, version, operation in zip((upsert, delete), versions, ("upsert", "delete"), strict=True):
        assert (event.get_type(), event.get_subject()) == ("note", '{"id":"ü"}')
        assert (event.get_specversion(), event.get_source()) == ("1.0", f"/laneway/{relayed.config.name}")
        assert event.get_id().encode() == records[version].headers["ce_id"]
        assert event.get_time().utcoffset() == timedelta(0)
        extensions = [event.get_extension(name) for name in ("sequence", "operation", "tenant")]
        assert extensions == [str(records[version].version), operation, "acme"]
    assert (upsert.get_data(), delete.get_data()) == ({"id": "ü", "n": 1}, {"id": "ü"})
