"""One query for the stored versions, and one insert. Payloads reach the engine unparsed and unchecked."""

import clickhouse_connect
import msgspec

SETTINGS = {"date_time_input_format": "best_effort", "async_insert": 0}
WANTED = "SELECT id FROM format(CSV, 'id Int64', '{}')"


def writer(job):
    client = clickhouse_connect.get_client(interface="chdb", path=job["path"], settings=SETTINGS)
    table = job["table"]

    def write(latest):
        ids = b"\n".join(latest).replace(b"order:", b"").decode()
        query = f"SELECT id, max(_version) FROM {table} WHERE id IN ({WANTED.format(ids)}) GROUP BY id"
        stored = dict(msgspec.json.Decoder().decode_lines(client.raw_query(query, fmt="JSONCompactEachRow")))
        rows = [
            b'{"_type":"order","_format":1,"_version":%b,%b' % (version, payload[1:])
            for key, (version, payload) in latest.items()
            if int(version) > stored.get(int(key.removeprefix(b"order:")), 0)
        ]
        if rows:
            client.raw_insert(table, insert_block=b"\n".join(rows), fmt="JSONEachRow")

    return write
