"""What the commands share. Heavy imports stay inside functions, so that `--help` is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...schemas.config import Config

ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The configuration.", show_default="$LANEWAY_CONFIG or laneway.toml"),
]
Targets = Annotated[
    list[str] | None, typer.Option("--target", metavar="T", help="Repeatable.", show_default="every target")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def load(context: typer.Context, path: Path | None) -> "Config":
    """`--config` may stand before the command or after it."""
    from ...schemas.config import load_config
    from ...sinks.registry import check_options

    config = load_config(path or context.find_root().obj)
    check_options(config)
    return config


def chosen_targets(config: "Config", written: list[str] | None) -> list[str]:
    return list(dict.fromkeys(map(config.target_name, written or config.target_names)))
