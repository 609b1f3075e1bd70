"""The demo's directory: its servers, its laneway.toml and its worker."""

import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from string import Template
from typing import Self

import msgspec

from ...runtime.errors import LanewayError
from ...schemas.config import Config, load_config
from ..stack import Stack
from ..stack.postgres import Postgres
from ..stack.process import POLL_SECONDS, Command, Process, failure, spawn, tail
from ..stack.redis import Redis
from ..stack.signals import deferred

FILES = Path(__file__).parent / "files"
FORMAT = 1


class _Header(msgspec.Struct):
    format: int


class _Record(_Header):
    worker: Process | None
    console: Process | None = None


class Playground:
    def __init__(
        self, directory: Path, worker: Process | None = None, console: Process | None = None
    ) -> None:
        self.stack, self._worker, self._console = Stack(directory), worker, console
        self.directory = self.stack.directory
        self.config_file, self.log = self.directory / "laneway.toml", self.directory / "worker.log"

    @classmethod
    def create(cls) -> Self:
        playground = cls(Path(tempfile.mkdtemp(prefix="laneway-demo-")))
        playground._save()
        return playground

    @classmethod
    def find(cls, directory: Path) -> Self:
        """Only a demo's own directory is accepted, since `remove` erases it."""
        path = directory.expanduser() / "laneway-demo.json"
        try:
            text = path.read_bytes()
            if (found := msgspec.json.decode(text, type=_Header).format) > FORMAT:
                raise LanewayError(
                    f"{path} has format {found}, and this Laneway reads up to {FORMAT}. Upgrade Laneway."
                )
            record = msgspec.json.decode(text, type=_Record)
            return cls(path.parent.resolve(), record.worker, record.console)
        except (OSError, msgspec.DecodeError) as error:
            raise LanewayError(
                f"There is no demo in {directory}. Name the directory that `laneway demo --keep` printed."
            ) from error

    def configure(self, relay: str) -> Config:
        """Addresses are written out: a variable could lead to the user's own database."""
        env = self.stack.env()
        table = f'kind = "{relay}"' + (
            f'\nconnect_url = "{env["CONNECT_URL"]}"' if relay == "debezium" else ""
        )
        self.config_file.write_text(
            Template((FILES / "laneway.toml").read_text()).substitute(env, RELAY=table)
        )
        return load_config(self.config_file)

    def start_worker(self) -> None:
        with deferred():
            self._worker = spawn(self._laneway("run"), self.log)
            self._save()

    def start_console(self) -> str:
        """Returns its address, once it listens."""
        log = self.directory / "console.log"
        with deferred():
            self._console = spawn(self._laneway("console", "--listen", "0"), log)
            self._save()
        while not (found := re.search(r"http://\S+/\n", log.read_text())):
            if not self._console.alive():
                raise failure("The console ended while it was starting.", log)
            time.sleep(POLL_SECONDS)
        return found[0].strip()

    def _laneway(self, *words: str) -> Command:
        argv = [sys.executable, "-P", "-m", "laneway.ops", *words, "--config", str(self.config_file)]
        return Command(argv, self.directory)

    def require_worker(self) -> None:
        if not (self._worker and self._worker.alive()):
            raise LanewayError("The worker has ended.")

    def last_words(self) -> list[str]:
        return tail(self.log) if self.log.exists() else []

    def write_shell_file(self) -> Path:
        """Sourcing it gives a shell the addresses, `laneway`, `psql` and `redis-cli`."""
        variables = self.stack.env() | {"LANEWAY_CONFIG": str(self.config_file)}
        clients = f"{Postgres().install() / 'bin'}:{Redis().install().parent}"
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        lines.append(
            f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH":{shlex.quote(clients)}'
        )
        path = self.directory / "env.sh"
        path.write_text("\n".join(lines) + "\n")
        return path

    def remove(self) -> None:
        with deferred():
            try:
                for process in filter(None, (self._worker, self._console)):
                    process.end()
            finally:
                self.stack.down(erase=True)
            shutil.rmtree(self.directory)

    def _save(self) -> None:
        (self.directory / "laneway-demo.json").write_bytes(
            msgspec.json.encode(_Record(FORMAT, self._worker, self._console))
        )
