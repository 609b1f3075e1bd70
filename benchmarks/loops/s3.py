"""A GET and a conditional PUT for each event, on as many threads as the sink has."""

import base64
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import botocore.session
from botocore.config import Config

THREADS = 16
BODY = b'{"_laneway":{"format":1,"version":%b,"type":"order"},%b'


def connect(job):
    config = Config(
        max_pool_connections=THREADS,
        parameter_validation=False,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return botocore.session.Session().create_client(
        "s3",
        job["region"],
        endpoint_url=job["endpoint"],
        aws_access_key_id=job["access_key"],
        aws_secret_access_key=job["secret_key"],
        config=config,
    )


def writer(job):
    client, pool = connect(job), ThreadPoolExecutor(THREADS)

    def put(key, event):
        version, payload = event
        place = {"Bucket": job["bucket"], "Key": f"order/{int(key.removeprefix(b'order:'))}.json"}
        try:
            stored = client.get_object(**place)
            if json.load(stored["Body"])["_laneway"]["version"] >= int(version):
                return
            condition = {"IfMatch": stored["ETag"]}
        except client.exceptions.NoSuchKey:
            condition = {"IfNoneMatch": "*"}
        body = BODY % (version, payload[1:])
        digest = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        client.put_object(Body=body, ContentType="application/json", ContentMD5=digest, **place, **condition)

    return lambda latest: list(pool.map(put, latest, latest.values()))
