"""OpenSearch: one node, with only the modules that mappings, ingest pipelines and plain searches need."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import httpx

from . import cache, java
from .ports import listening
from .process import Command
from .service import FILES, HOST, Service, Site

MODULES = (
    *("transport-netty4", "lang-painless", "analysis-common", "mapper-extras", "parent-join", "reindex"),
    "ingest-common",
)
ROOTS_HOMES = Path("/var/lib/laneway")
SETTINGS = {
    "discovery.type": "single-node",
    "network.host": HOST,
    # The watermarks are shares of the whole disk, so a laptop with many GB free would turn read-only.
    "cluster.routing.allocation.disk.threshold_enabled": "false",
    "bootstrap.system_call_filter": "false",
}
FLAGS = ("-Xms256m", "-Xmx1g", "-XX:-UsePerfData", *java.QUICK_START)


class OpenSearch(Service):
    ports = ("client", "transport")

    def install(self) -> Path:
        return cache.conda("opensearch", "opensearch=3.5.0", java.CONDA_JAVA)

    def prepare(self, site: Site) -> Command:
        prefix, home = self.install(), site.directory / "home"
        programs = prefix / "libexec" / "opensearch"
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None  # It refuses to run as root.
        if not home.exists():
            _create(home, user)
        home = home.resolve()
        for name in ("bin", "lib", *(f"modules/{module}" for module in MODULES)):
            (home / name).unlink(missing_ok=True)  # The cache may have moved.
            (home / name).symlink_to(programs / name)
        properties = {
            "opensearch.path.home": home,
            "opensearch.path.conf": home / "config",
            "opensearch.distribution.type": "tar",
            "java.io.tmpdir": home / "tmp",
            "java.awt.headless": "true",
            "log4j2.disable.jmx": "true",
            "log4j.shutdownHookEnabled": "false",
        }
        ports = {"http.port": site.ports["client"], "transport.port": site.ports["transport"]}
        argv: list[str | Path] = [prefix / "lib/jvm/bin/java", *FLAGS, "-XX:+ExitOnOutOfMemoryError"]
        argv += [f"-D{name}={value}" for name, value in properties.items()]
        argv += [f"-javaagent:{programs / 'agent' / 'opensearch-agent.jar'}"]
        argv += ["-cp", programs / "lib" / "*", "org.opensearch.bootstrap.OpenSearch"]
        argv += [f"-E{name}={value}" for name, value in {**SETTINGS, **ports}.items()]
        return Command(argv, home, {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}, user)

    def ready(self, site: Site) -> bool:
        if not listening(site.ports["client"]):
            return False
        url = f"{_url(site)}/_cluster/health?wait_for_status=yellow&timeout=2s"
        try:
            return httpx.get(url, timeout=4, trust_env=False).is_success
        except httpx.HTTPError:
            return False

    def env(self, site: Site) -> dict[str, str]:
        return {"OPENSEARCH_URL": _url(site)}

    def erase(self, directory: Path) -> None:
        home = (directory / "home").resolve()
        if home.parent == ROOTS_HOMES.resolve() and home.exists():
            shutil.rmtree(home)


def _create(home: Path, user: pwd.struct_passwd | None) -> None:
    """Build the server's directory aside, so that a part of one is never taken for the whole.

    Lucene opens files by their real paths, and `nobody` may not be let through the stack's parents (/root,
    say). So root's servers live elsewhere, behind a link.
    """
    if user:
        ROOTS_HOMES.mkdir(exist_ok=True)
        ROOTS_HOMES.chmod(0o755)
    draft = Path(tempfile.mkdtemp(prefix="opensearch-", dir=ROOTS_HOMES if user else home.parent))
    for name in ("modules", "plugins", "extensions", "config", "data", "logs", "tmp"):
        (draft / name).mkdir()
    shutil.copyfile(FILES / "opensearch-log4j2.properties", draft / "config" / "log4j2.properties")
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


def _url(site: Site) -> str:
    return f"http://{HOST}:{site.ports['client']}"
