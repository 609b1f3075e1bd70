"""A GET and a conditional PUT for each event, on as many threads as the sink has."""

import json
from concurrent.futures import ThreadPoolExecutor

import botocore.session
from botocore.config import Config

THREADS = 16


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
            if json.load(stored["Body"])["_laneway"] >= int(version):
                return
            condition = {"IfMatch": stored["ETag"]}
        except client.exceptions.NoSuchKey:
            condition = {"IfNoneMatch": "*"}
        client.put_object(Body=b'{"_laneway":%b,%b' % (version, payload[1:]), **place, **condition)

    return lambda latest: list(pool.map(put, latest, latest.values()))
