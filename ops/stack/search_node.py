"""What the servers of OpenSearch and Elasticsearch share: their settings, and a home that is not root's."""

import os
import shutil
import tempfile
from pathlib import Path

from . import java
from .ports import listening
from .process import server_user
from .service import FILES, HOST, Service, Site, answers

ROOTS_HOMES = Path("/var/lib/laneway")
FLAGS = ("-Xms256m", "-Xmx1g", "-XX:-UsePerfData", "-XX:+ExitOnOutOfMemoryError", *java.QUICK_START)


class SearchNode(Service):
    ports = ("client", "transport")

    def url(self, site: Site) -> str:
        return f"http://{site.address}"

    def ready(self, site: Site) -> bool:
        health = f"{self.url(site)}/_cluster/health?wait_for_status=yellow&timeout=2s"
        return listening(site.ports["client"]) and answers(health)

    def erase(self, directory: Path) -> None:
        home = (directory / "home").resolve()
        if home.parent == ROOTS_HOMES.resolve() and home.exists():
            shutil.rmtree(home)


def settings(site: Site) -> dict[str, object]:
    return {
        "discovery.type": "single-node",
        "network.host": HOST,
        "http.port": site.ports["client"],
        "transport.port": site.ports["transport"],
        # The watermarks are shares of the whole disk, so a laptop with many GB free would turn read-only.
        "cluster.routing.allocation.disk.threshold_enabled": "false",
    }


def home_of(site: Site, config: dict[str, str]) -> Path:
    """The server's directory. A new one gets the files of `config`, which has their texts by name."""
    home = site.directory / "home"
    if not home.exists():
        _create(home, {"log4j2.properties": (FILES / "search-log4j2.properties").read_text(), **config})
    return home.resolve()


def _create(home: Path, config: dict[str, str]) -> None:
    """Build the server's directory aside, so that a part of one is never taken for the whole.

    Lucene opens files by their real paths, and `nobody` may not be let through the stack's parents (/root,
    say). So root's servers live elsewhere, behind a link.
    """
    if user := server_user():
        ROOTS_HOMES.mkdir(exist_ok=True)
        ROOTS_HOMES.chmod(0o755)
    draft = Path(tempfile.mkdtemp(prefix=f"{home.parent.name}-", dir=ROOTS_HOMES if user else home.parent))
    for name in ("modules", "plugins", "extensions", "config", "data", "logs", "tmp"):
        (draft / name).mkdir()
    for name, text in config.items():
        (draft / "config" / name).write_text(text)
    if not user:
        draft.rename(home)
        return
    for path in [draft, *draft.rglob("*")]:
        if path in (draft, draft / "modules"):  # Root writes here later, so they stay root's.
            path.chmod(0o755)
        else:
            path.chmod(0o700)
            os.chown(path, user.pw_uid, user.pw_gid)
    home.unlink(missing_ok=True)
    home.symlink_to(draft)
