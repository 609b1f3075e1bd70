"""`laneway check`."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

from ...runtime.errors import printable
from .options import AsJson, ConfigPath, load, say_json

if TYPE_CHECKING:
    from ..checks import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


def check(context: typer.Context, as_json: AsJson = False, path: ConfigPath = None) -> None:
    """Test every assumption. Each failure names its fix."""
    from ..checks import run_checks

    report(run_checks(load(context, path)), as_json)


def report(findings: "Iterable[Finding]", as_json: bool) -> None:
    counts: Counter[str] = Counter()
    misconfigured, documents = False, []
    for finding in findings:
        counts[finding.verdict] += 1
        misconfigured |= finding.misconfigured
        if as_json:
            documents.append({name: getattr(finding, name) for name in ("subject", "verdict", "messages")})
            continue
        verdict = typer.style(f"{finding.verdict:<8}", fg=_COLOURS[finding.verdict])
        for ending in [f": {printable(message)}" for message in finding.messages] or [""]:
            typer.echo(f"{verdict}{finding.subject}{ending}")
    if as_json:
        say_json(documents)
    else:
        typer.echo(
            "\n" + ", ".join(f"{counts[verdict]} {verdict}" for verdict in _COLOURS if counts[verdict])
        )
    if counts["failed"]:
        raise typer.Exit(2 if misconfigured else 1)
