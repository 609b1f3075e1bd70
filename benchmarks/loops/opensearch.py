"""One bulk request for a batch. The fence is each document's external version."""

from opensearchpy import OpenSearch

LINES = (
    b'{"index":{"_id":"%b","version":%b,"version_type":"external"}}\n'
    b'{"_laneway":{"deleted":false,"type":"order"},%b\n'
)
OWN = {"dynamic": False, "properties": {"deleted": {"type": "boolean"}, "type": {"type": "keyword"}}}


def writer(job):
    client = OpenSearch(job["url"], timeout=30)
    client.indices.put_mapping(index=job["index"], body={"properties": {"_laneway": OWN}})

    def write(latest):
        body = b"".join([LINES % (key, version, data[1:]) for key, (version, data) in latest.items()])
        reply = client.bulk(body=body, index=job["index"], filter_path="items.*.status")
        assert all(item["index"]["status"] in (200, 201, 409) for item in reply["items"])

    return write
