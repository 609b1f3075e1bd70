"""What a stack remembers about one server, in `<stack>/<service>/server.json`."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from ...runtime.errors import LanewayError
from .ports import pick
from .process import Process

#: Also of what the demo remembers.
FORMAT = 1
Stored = TypeVar("Stored")


class Record(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    ports: dict[str, int]
    secret: str
    process: Process | None = None
    """Kept after a stop or a crash; None once the stack is down."""

    def running(self) -> bool:
        return self.process is not None and self.process.alive()


class _Header(msgspec.Struct):
    format: int


def fresh(roles: Iterable[str]) -> Record:
    return Record(ports={role: pick() for role in roles}, secret=secrets.token_hex(12))


def read(path: Path, kind: type[Stored]) -> Stored:
    text = path.read_bytes()
    if (found := msgspec.json.decode(text, type=_Header).format) > FORMAT:
        raise LanewayError(
            f"{path} has format {found}, and this Laneway reads up to format {FORMAT}. Upgrade Laneway."
        )
    return msgspec.json.decode(text, type=kind)


def load(directory: Path) -> Record | None:
    path = directory / "server.json"
    try:
        return read(path, Record)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError as error:
        raise LanewayError(f"Cannot read {path}. Run this as the user who started the stack.") from error
    except msgspec.DecodeError as error:
        raise LanewayError(
            f"{path} is damaged: {error}. Stop that server yourself if it runs, then delete {directory}."
        ) from error


def save(directory: Path, record: Record) -> None:
    draft = directory / "server.json.new"
    draft.touch(mode=0o600)  # it holds a password
    draft.write_bytes(msgspec.json.encode(record))
    draft.replace(directory / "server.json")
