"""`laneway verify`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .job_output import document
from .jobs import Detach, NewId, Rate, carry_out
from .options import AsJson, ConfigPath, load, once, say, target_option, type_option

if TYPE_CHECKING:
    from ...schemas.config import Config
    from ...streams.jobs import Job

_ASIDES = {
    "in_flight": "kept changing or stayed locked, and were not compared",
    "parked": "wait in parked lanes; see `laneway dlq list`",
    "expired": "are absent, as the target's ttl allows",
    "unsendable": "are too large, or their query or transform fails, so they were not compared",
    "foreign": "stored keys cannot be shown to be this target's, and were left alone",
    "kept": "have no row any more, and were kept on purpose; --repair --remove-kept removes them",
    "ahead": "had a fence at a version that the source never gave",
    "discarded": "differ because an operator discarded their last event",
}


def verify(
    context: typer.Context,
    target: Annotated[list[str], target_option("The copy to compare.")],
    type: Annotated[list[str] | None, type_option("Only this type.")] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="Only N random rows of each type, and N stored keys.")
    ] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Rewrite or delete what has drifted.")] = False,
    remove_kept: Annotated[
        bool, typer.Option("--remove-kept", help="With --repair, also delete what an operator has kept.")
    ] = False,
    id: NewId = None,
    rate: Rate = None,
    detach: Detach = False,
    as_json: AsJson = False,
    path: ConfigPath = None,
) -> None:
    """Compare a target with its source, in both directions. Exits 1 if drift remains."""
    from ...streams.jobs.repair.findings import remaining

    config = load(context, path)
    name = config.target_name(once("--target", target) or "")
    given = {"kind": "verify", "target": name, "type": once("--type", type), "sample": sample}
    intent = {field: value for field, value in given.items() if value is not None} | {"repair": repair}
    intent["remove_kept"] = remove_kept
    job = carry_out(config, intent, id, rate, detach, as_json, lambda job: _show(config, job, as_json))
    if job.state == "completed" and remaining(job.progress.counts):
        raise typer.Exit(1)


def _show(config: "Config", job: "Job", as_json: bool) -> None:
    from ...streams.jobs import Jobs
    from ...streams.jobs.repair.findings import COUNTS, examples, remaining

    with Jobs(config) as jobs:
        found = examples(jobs.source, config, job)
    counts = {name: job.progress.counts.get(name, 0) for name in COUNTS}
    left, target = remaining(counts), config.target_name(job.intent["target"])
    if as_json:
        report = document(job) | {"counts": counts, "drift": left, "examples": found}
        typer.echo(json.dumps(report, default=str))
        return
    shown = [*COUNTS[:4], *["repaired"] * bool(job.intent.get("repair"))]
    say(f"{target}: " + ", ".join(f"{counts[name]:,} {name}" for name in shown))
    for example in found:
        say(_line(example))
    for name, meaning in _ASIDES.items():
        if counts[name]:
            say(f"{counts[name]:,} {meaning}")
    if left and job.intent.get("repair"):
        say(f"{left:,} could not be repaired; `laneway status` shows the target's doubts and dead letters")
    elif left:
        say(f"To repair them, run `laneway verify --target {target} --repair`.")


def _line(example: dict[str, Any]) -> str:
    key = json.dumps(example["key"], ensure_ascii=False, default=str)
    line = f"  {example['problem']:<9}  {example['type']} {key:.200}"
    line += f" of the tenant {example['tenant']}" if example["tenant"] else ""
    return line + (f": {', '.join(example['fields'])}" if example["fields"] else "")
