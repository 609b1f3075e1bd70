"""Elasticsearch: one node of the build that Elastic publishes for integration tests, with one user."""

import hashlib
import os
import secrets
import sys
from base64 import b64encode
from pathlib import Path

from . import cache, java
from .process import Command, server_user
from .search_node import FLAGS, SearchNode, home_of, settings
from .service import Site

USER = "laneway"
HASH_ROUNDS = 10_000
# This build lacks the analyzers that the index of roles and API keys needs, so its users are in files.
PROPERTIES = ("-Djava.io.tmpdir=${ES_TMPDIR}", "-Des.queryable_built_in_roles_enabled=false")


class Elasticsearch(SearchNode):
    def install(self) -> tuple[Path, Path]:
        """Its programs, and a Java that the server's user can reach."""
        (archive,) = java.jars("elasticsearch", "Elasticsearch").glob("*.zip")

        def unpack(target: Path) -> Command:
            return Command([sys.executable, "-P", "-m", "zipfile", "-e", archive, target], target.parent)

        programs = cache.fetch("elasticsearch-server", archive.name, archive.name, unpack) / archive.stem
        return programs, cache.conda("openjdk", java.CONDA_JAVA) / "lib/jvm/bin/java"

    def prepare(self, site: Site) -> Command:
        programs, jvm = self.install()
        config = {
            "jvm.options": "\n".join([*FLAGS, *PROPERTIES]),
            "elasticsearch.yml": "",
            "users": f"{USER}:{_credential(site.secret)}\n",
            "users_roles": f"superuser:{USER}\n",
        }
        home = home_of(site, config)
        properties = {  # What bin/elasticsearch gives the launcher, which starts the server as its child.
            "cli.name": "server",
            "cli.libs": "lib/tools/server-cli",
            "es.path.home": programs,
            "es.path.conf": home / "config",
            "es.distribution.type": "tar",
        }
        options = settings(site) | {
            "path.data": home / "data",
            "path.logs": home / "logs",
            "xpack.security.enabled": "true",
            "xpack.security.autoconfiguration.enabled": "false",
        }
        argv: list[str | Path] = [jvm, "-Xmx64m", "-XX:-UsePerfData", *java.QUICK_START]
        argv += [f"-D{name}={value}" for name, value in properties.items()]
        argv += ["-cp", f"{programs}/lib/*:{programs}/lib/cli-launcher/*"]
        argv += ["org.elasticsearch.launcher.CliToolLauncher"]
        argv += [f"-E{name}={value}" for name, value in options.items()]
        env = {"PATH": os.defpath, "LC_ALL": "C.UTF-8", "ES_TMPDIR": str(home / "tmp")}
        return Command(argv, programs, env, server_user())

    def url(self, site: Site) -> str:
        return super().url(site).replace("//", f"//{USER}:{site.secret}@")

    def env(self, site: Site) -> dict[str, str]:
        return {"ELASTICSEARCH_URL": self.url(site)}


def _credential(password: str) -> str:
    """What `elasticsearch-users useradd` writes, without the start of another JVM."""
    salt = secrets.token_bytes(32)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, HASH_ROUNDS, 32)
    return f"{{PBKDF2}}{HASH_ROUNDS}${b64encode(salt).decode()}${b64encode(digest).decode()}"
