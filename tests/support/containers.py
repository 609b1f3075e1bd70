"""The shared servers as containers, where a Docker engine answers.

They use the host's network and the local stack's settings, so an address means the same to a test and
to Debezium. That needs a rootful engine on this Linux machine; any other gets the local stack.
"""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from laneway.ops.stack import Stack, record
from laneway.ops.stack.connect import password
from laneway.ops.stack.postgres import SETTINGS
from laneway.ops.stack.registry import SERVICES, with_needs
from laneway.ops.stack.service import HOST, Site
from tests.support.waiting import until

IMAGES = {
    "postgres": "postgres:18.6",
    "redis": "redis:8.8.0",
    "kafka": "apache/kafka:4.4.0",
    "connect": "quay.io/debezium/connect:3.7.1.Final",
}
LABEL = "laneway.test-run"


def engine_answers():
    address = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if sys.platform != "linux" or not address.startswith("unix://") or not Path(address[7:]).is_socket():
        return False
    if Path("/.dockerenv").exists():  # the engine's host network would not be ours
        return False
    import docker

    try:
        info = docker.DockerClient(address, timeout=5).info()
    except (docker.errors.DockerException, OSError):
        return False
    rootless = "rootless" in str(info.get("SecurityOptions"))
    return not rootless and "Desktop" not in info.get("OperatingSystem", "")


@dataclass
class Launch:
    env: dict[str, str] = field(default_factory=dict)
    command: list[str] | None = None


def launch(name, site):
    """The local stack's settings, as the image of `name` takes them."""
    port = site.ports["client"]
    if name == "postgres":
        settings = {**SETTINGS, "listen_addresses": HOST}
        del settings["unix_socket_directories"]  # the image sets itself up through the socket
        flags = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        return Launch({"POSTGRES_PASSWORD": site.secret, "PGPORT": str(port)}, ["postgres", *flags])
    if name == "redis":
        settings = _settings(site.render("redis.conf"), " ")
        words = [word for key, value in settings.items() for word in (f"--{key}", value.strip('"'))]
        return Launch(command=["redis-server", *words])
    if name == "kafka":
        settings = _settings(site.render("kafka.properties"), "=") | {"log.dirs": "/tmp/kafka"}
        return Launch(_variables("KAFKA", settings))
    kafka = site.peer_env["KAFKA_BOOTSTRAP_SERVERS"]
    settings = _settings(site.render("connect.properties", kafka=kafka), "=")
    del settings["plugin.path"], settings["plugin.discovery"]
    # The image overwrites these from variables of its own, which have no prefix.
    own = ["bootstrap.servers", "group.id", "offset.flush.interval.ms"]
    own += [f"{topic}.storage.topic" for topic in ("config", "offset", "status")]
    env = _variables("", {key: settings.pop(key) for key in own}) | _variables("CONNECT", settings)
    return Launch(env | password(site) | {"HOST_NAME": HOST, "ADVERTISED_PORT": str(port)})


class ContainerStack:
    """`up`, `env` and `down` of a Stack. Services without an image run as local processes."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self._local = Stack(directory)

    def up(self, services):
        for name in with_needs(services):
            if name in IMAGES:
                with FileLock(self.directory / f"{name}.lock"):
                    if not self._site(name):
                        self._start(name)
            else:
                self._local.up([name])

    def env(self):
        sites = {name: site for name in IMAGES if (site := self._site(name))}
        found = [self._local.env(), *(SERVICES[name].env(site) for name, site in sites.items())]
        return {variable: value for env in found for variable, value in env.items()}

    def down(self):
        import docker

        labelled = {"label": f"{LABEL}={self.directory}"}
        for container in docker.from_env().containers.list(all=True, filters=labelled):
            container.remove(force=True, v=True)

    def _site(self, name):
        directory = self.directory / "containers" / name
        known = record.load(directory)
        return known and Site(directory, known.ports, known.secret, {})

    def _start(self, name):
        from testcontainers.core.config import testcontainers_config
        from testcontainers.core.container import DockerContainer

        # The reaper would remove them when this xdist worker ends, while others still use them.
        testcontainers_config.ryuk_disabled = True
        directory = self.directory / "containers" / name
        directory.mkdir(parents=True, exist_ok=True)
        known = record.fresh(SERVICES[name].ports)
        site = Site(directory, known.ports, known.secret, self.env())
        how = launch(name, site)
        container = DockerContainer(IMAGES[name], command=how.command, env=how.env)
        container.with_kwargs(network_mode="host", labels={LABEL: str(self.directory)}).start()
        until(lambda: SERVICES[name].ready(site), 180, lambda: f"{name}: {container.get_logs()}")
        record.save(directory, known)


def _settings(path, separator):
    lines = [line for line in path.read_text().splitlines() if line and not line.startswith("#")]
    return dict(line.split(separator, 1) for line in lines)


def _variables(prefix, settings):
    return {f"{prefix}.{key}".lstrip(".").upper().replace(".", "_"): value for key, value in settings.items()}
