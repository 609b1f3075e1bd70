"""OpenSearch: one node, with only the modules that mappings, ingest pipelines and plain searches need."""

import os
from pathlib import Path

from . import cache, java
from .process import Command, server_user
from .search_node import FLAGS, SearchNode, home_of, settings
from .service import Site

MODULES = (
    *("transport-netty4", "lang-painless", "analysis-common", "mapper-extras", "parent-join", "reindex"),
    "ingest-common",
)


class OpenSearch(SearchNode):
    def install(self) -> Path:
        return cache.conda("opensearch", "opensearch=3.5.0", java.CONDA_JAVA)

    def prepare(self, site: Site) -> Command:
        prefix, home = self.install(), home_of(site, {})
        programs = prefix / "libexec" / "opensearch"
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
        options = settings(site) | {"bootstrap.system_call_filter": "false"}
        argv: list[str | Path] = [prefix / "lib/jvm/bin/java", *FLAGS]
        argv += [f"-D{name}={value}" for name, value in properties.items()]
        argv += [f"-javaagent:{programs / 'agent' / 'opensearch-agent.jar'}"]
        argv += ["-cp", programs / "lib" / "*", "org.opensearch.bootstrap.OpenSearch"]
        argv += [f"-E{name}={value}" for name, value in options.items()]
        return Command(argv, home, {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}, server_user())

    def env(self, site: Site) -> dict[str, str]:
        return {"OPENSEARCH_URL": self.url(site)}
