import json
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import patch

import botocore.session
import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from laneway.schemas.events.event import exact_json
from laneway.sinks.s3.sink import S3Sink
from laneway.testing.contract import WRONG_PASSWORD, Backend
from tests.support.proxy import Proxy

# Nothing of the machine's AWS settings applies, and no client asks for an instance's credentials.
ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class S3Backend(Backend):
    sink = S3Sink

    def __init__(self, stack, client, proxy):
        self.stack, self.client, self.proxy = stack, client, proxy
        self.env = stack.env()
        self.destination = f"copies-{secrets.token_hex(4)}"
        self.options = {
            "endpoint": proxy.url,
            "bucket": self.destination,
            "access_key": self.env["S3_ACCESS_KEY"],
            "secret_key": self.env["S3_SECRET_KEY"],
            "concurrency": 4,
        }
        client.create_bucket(Bucket=self.destination)

    def create(self, key, per_tenant):
        fields = ["tenant", *key] if per_tenant else key
        return {**self.options, "key": "data/" + "/".join(f"{{{field}}}" for field in fields)}

    def names(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.destination, Prefix=prefix)
        names = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return [name for name in names if not name.endswith("_laneway%probe")]

    def get(self, name):
        return self.client.get_object(Bucket=self.destination, Key=name)["Body"].read()

    def put(self, name, body):
        self.client.put_object(Bucket=self.destination, Key=name, Body=body)

    def records(self):
        with ThreadPoolExecutor(4) as pool:
            found = [exact_json.decode(body) for body in pool.map(self.get, self.names("data/"))]
        return [record for record in found if not record.pop("_laneway").get("deleted")]

    def lose(self, kind):
        for entry in self.client.list_objects_v2(Bucket=self.destination)["Contents"]:
            self.client.delete_object(Bucket=self.destination, Key=entry["Key"])
        if kind == "recreated":
            self.client.delete_bucket(Bucket=self.destination)
            self.client.create_bucket(Bucket=self.destination)

    def restart(self):
        self.stack.stop("minio", kill=True)
        self.stack.start("minio")

    def spoil(self, id):
        return {"_laneway": "mine"}

    def add_foreign(self):
        for name in ("elsewhere/1", "data/deeper/1", "data/%zz", "data/folder/"):
            self.put(name, b"")

    @contextmanager
    def outage(self, kind):
        if kind == "password":
            yield {"secret_key": WRONG_PASSWORD}
        elif kind in ("down", "frozen"):
            with self.proxy.outage(kind):
                yield None
        elif kind == "missing":
            self.lose("emptied")
            self.client.delete_bucket(Bucket=self.destination)
            yield None
            self.client.create_bucket(Bucket=self.destination)
        elif kind == "full":
            self._set_quota(1)
            yield None
            self._set_quota(0)
        else:
            yield self.credentials("s3:GetObject", "s3:ListBucket")

    def _set_quota(self, size):
        url = f"{self.env['S3_ENDPOINT']}/minio/admin/v3/set-bucket-quota?bucket={self.destination}"
        body = json.dumps({"quota": size, "size": size, "quotatype": "hard"}).encode()
        request = AWSRequest("PUT", url, data=body)
        credentials = Credentials(self.env["S3_ACCESS_KEY"], self.env["S3_SECRET_KEY"])
        S3SigV4Auth(credentials, "s3", "us-east-1").add_auth(request)
        httpx.put(url, content=body, headers=dict(request.headers), trust_env=False).raise_for_status()

    def credentials(self, *actions):
        """Options with temporary credentials that allow `actions` only."""
        allowed = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
        with closing(client_for(self.env, "sts")) as sts:
            role = {"RoleArn": "arn:minio:iam:::role/unused", "RoleSessionName": "test"}
            given = sts.assume_role(Policy=policy, **role)["Credentials"]
        return {
            "access_key": given["AccessKeyId"],
            "secret_key": given["SecretAccessKey"],
            "session_token": given["SessionToken"],
        }


def client_for(env, service="s3"):
    return botocore.session.Session().create_client(
        service,
        "us-east-1",
        endpoint_url=env["S3_ENDPOINT"],
        aws_access_key_id=env["S3_ACCESS_KEY"],
        aws_secret_access_key=env["S3_SECRET_KEY"],
    )


@contextmanager
def s3_backend(stack):
    """An empty bucket, on a stack whose MinIO no other test uses meanwhile."""
    stack.up(["minio"])
    env = stack.env()
    with (
        patch.dict(os.environ, ISOLATED),
        closing(client_for(env)) as client,
        Proxy(env["S3_ENDPOINT"]) as proxy,
    ):
        yield S3Backend(stack, client, proxy)
