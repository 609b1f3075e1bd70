"""`laneway backfill`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...runtime.errors import ConfigError
from .jobs import Detach, NewId, Rate, carry_out
from .options import AsJson, ConfigPath, load, once, target_option, type_option

MAX_KEYS_FILE_BYTES = 1_000_000


def _scope(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="Scope")


def _listed(file: Path) -> list[str]:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_KEYS_FILE_BYTES + 1)
        if len(raw) > MAX_KEYS_FILE_BYTES:
            raise ConfigError(f"--keys-from: {file} has over {MAX_KEYS_FILE_BYTES} bytes; split it")
        lines = [line.removesuffix("\r") for line in raw.decode("utf-8-sig").split("\n")]
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"--keys-from: {file} cannot be read as UTF-8 text: {error}") from None
    if not (keys := [line for line in lines if line.strip()]):
        raise ConfigError(f"--keys-from: {file} has no keys; write one on each line")
    return keys


def backfill(
    context: typer.Context,
    target: Annotated[list[str], target_option("It alone gets the rows.")],
    type: Annotated[list[str] | None, type_option("Only this type.", rich_help_panel="Scope")] = None,
    tenant: Annotated[list[str] | None, _scope("--tenant", "TENANT", "Only this tenant.")] = None,
    keys: Annotated[
        list[str] | None, _scope("--key", "KEY", "A value, or a JSON object. Repeatable.")
    ] = None,
    keys_from: Annotated[Path | None, _scope("--keys-from", "FILE", "One key on each line.")] = None,
    first: Annotated[list[str] | None, _scope("--from", "KEY", "The first key of a range.")] = None,
    last: Annotated[list[str] | None, _scope("--to", "KEY", "Its last key.")] = None,
    id: NewId = None,
    rate: Rate = None,
    detach: Detach = False,
    as_json: AsJson = False,
    path: ConfigPath = None,
) -> None:
    """Send a target the rows as they are now, beside its live events, and wait for the end."""
    from ...streams.origins.scope import parse_key

    config = load(context, path)
    intent: dict[str, Any] = {
        "kind": "backfill",
        "target": config.target_name(once("--target", target) or ""),
    }
    for field, option, values in (("type", "--type", type), ("tenant", "--tenant", tenant)):
        if (value := once(option, values)) is not None:
            intent[field] = value
    for field, option, values in (("first", "--from", first), ("last", "--to", last)):
        if (value := once(option, values)) is not None:
            intent[field] = parse_key(option, value)
    if listed := [*(keys or ()), *(_listed(keys_from) if keys_from else ())]:
        intent["keys"] = [parse_key("--key", key) for key in listed]
    carry_out(config, intent, id, rate, detach, as_json)
