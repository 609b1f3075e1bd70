"""MinIO, a store that speaks S3, with one bucket and without its console or update check."""

import os
from pathlib import Path

from . import cache
from .process import Command
from .service import Service, Site, answers

USER = "laneway"
BUCKET = "laneway"


class MinIO(Service):
    def install(self) -> Path:
        return cache.conda("minio", "minio-server=2025.01.20.14.49.07") / "bin" / "minio"

    def prepare(self, site: Site) -> Command:
        (site.directory / "data" / BUCKET).mkdir(parents=True, exist_ok=True)  # A bucket is a folder.
        env = {  # None of the caller's MINIO_* variables.
            "PATH": os.defpath,
            "HOME": str(site.directory),
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": site.secret,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        options = "--quiet", "--address", site.address
        return Command([self.install(), "server", *options, "data"], site.directory, env)

    def ready(self, site: Site) -> bool:
        return answers(f"http://{site.address}/minio/health/cluster")

    def env(self, site: Site) -> dict[str, str]:
        # Not the AWS_* names: exported in a shell, they would redirect every other tool's requests.
        return {
            "S3_ENDPOINT": f"http://{site.address}",
            "S3_BUCKET": BUCKET,
            "S3_ACCESS_KEY": USER,
            "S3_SECRET_KEY": site.secret,
        }
