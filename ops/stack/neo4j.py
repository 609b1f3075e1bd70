"""Neo4j Community Edition, over Bolt only."""

import hashlib
import secrets
from pathlib import Path

from . import java
from .ports import listening
from .process import Command
from .service import Service, Site

HASH_ROUNDS = 1024
FLAGS = (
    *java.QUICK_START,
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("java.nio", "java.io", "sun.nio.ch")),
)


class Neo4j(Service):
    def install(self) -> Path:
        java.home()
        return java.jars("neo4j", "Neo4j")

    def prepare(self, site: Site) -> Command:
        site.render("neo4j.conf")
        # What `neo4j-admin dbms set-initial-password` writes, without the start of another JVM.
        users = site.directory / "data" / "dbms" / "auth.ini"
        users.parent.mkdir(parents=True, exist_ok=True)
        users.write_text(f"neo4j:{_credential(site.secret)}:\n")
        home = site.directory.resolve()
        options = f"--home-dir={home}", f"--config-dir={home}", "--console-mode"
        return java.command(
            site, self.install(), "org.neo4j.server.CommunityEntryPoint", *options, flags=FLAGS
        )

    def ready(self, site: Site) -> bool:
        return listening(site.ports["client"])  # Bolt opens once the databases have started.

    def env(self, site: Site) -> dict[str, str]:
        return {"NEO4J_URL": f"bolt://{site.address}", "NEO4J_PASSWORD": site.secret}


def _credential(password: str) -> str:
    salt = secrets.token_bytes(32)
    digest = salt + password.encode()
    for _ in range(HASH_ROUNDS):
        digest = hashlib.sha256(digest).digest()
    return f"SHA-256,{digest.hex()},{salt.hex()},{HASH_ROUNDS}"
