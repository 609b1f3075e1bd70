"""Kafka to MinIO: an object for each order."""

import json
import os
from contextlib import closing
from types import ModuleType

from benchmarks.drain import drain
from benchmarks.loops.s3 import connect
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal

SERVICES = ("postgres", "kafka", "minio")
EVENTS = 1100
KEYS = ("distinct",)


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # For the worker too.
    target = {"sink": "s3", "bucket": site.name, "region": "us-east-1"}
    target |= {name: site.env[f"S3_{name.upper()}"] for name in ("endpoint", "access_key", "secret_key")}
    with closing(connect(target)) as client:
        pages = client.get_paginator("list_objects_v2").paginate
        client.create_bucket(Bucket=site.name)
        try:
            result, found = drain(site, contender, workload, target), {}
            for key in pages(Bucket=site.name, Prefix="order/").search("Contents[].Key"):
                order = json.load(client.get_object(Bucket=site.name, Key=key)["Body"])
                del order["_laneway"]
                found[int(key.removeprefix("order/").removesuffix(".json"))] = order
            require_equal({id: json.loads(payload) for id, payload in workload.final.items()}, found)
            return result
        finally:
            for page in pages(Bucket=site.name):
                for entry in page.get("Contents", []):
                    client.delete_object(Bucket=site.name, Key=entry["Key"])
            client.delete_bucket(Bucket=site.name)
