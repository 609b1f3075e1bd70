"""`laneway erase`."""

import json
import sys
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...runtime.errors import ConfigError, LanewayError
from .options import AsJson, Config, DryRun, Key, RecordType, Tenant, Yes, audit, once, refusing, whoever
from .output import say, say_json

if TYPE_CHECKING:
    from ...streams.erasure.erase import Erasure

_ROW = "the source still has this row, so its next change, a backfill or a repair would bring it back"
_ENDLESS = {
    False: "for ever, by its retention.ms",
    True: "until it is next compacted",
    None: "for a time that this Kafka user may not read",
}


def erase(
    config: Config,
    type: RecordType,
    key: Key,
    tenant: Tenant = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    keep_row: Annotated[bool, typer.Option("--keep-row", help="Even if the source row exists.")] = False,
    timeout: Annotated[float, typer.Option(min=0, max=86_400, help="Seconds to wait for the targets.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Delete one record from every target and from the ledger, and report what remains."""
    from ...streams.erasure.erase import Erasure
    from ...streams.origins.scope import parse_key

    written = parse_key("--key", once("--key", key) or "")
    if written == "":
        raise ConfigError('--key is empty; for a key that really is, write an object such as {"id": ""}')
    with refusing():
        erasure = Erasure(
            config, once("--type", type) or "", written, once("--tenant", tenant), whoever() or "erase"
        )
    with closing(erasure):
        examples = erasure.preview()
        report = _report(config, erasure, examples)
        if not dry_run:
            if erasure.row_exists and not keep_row:
                raise LanewayError(f"{_ROW}; delete the row first, or give --keep-row. Nothing was erased")
            if not yes:
                _show(report, err=True)
                if not sys.stdin.isatty():
                    raise ConfigError("nothing was erased; give --yes to go ahead without a terminal")
                typer.confirm("Erase it?", abort=True, err=True)
            erasure.erase(timeout, keep_row)
            audit(config, "erase", type=erasure.type, version=erasure.version)
            report = _report(config, erasure, examples)
    if as_json:
        say_json(report)
    else:
        _show(report)
    if not dry_run and any(each.state != "erased" for each in erasure.outcomes.values()):
        say("The erasure is not complete. Once the causes above are dealt with, run this again.", err=True)
        raise typer.Exit(1)


def _report(config: Config, erasure: "Erasure", examples: int) -> dict[str, Any]:
    from ...schemas.events.event import exact_json
    from ...streams.erasure.leftovers import in_kafka, in_target

    targets = {
        name: vars(outcome) | {"keeps": in_target(config, name) if name in erasure.targets else None}
        for name, outcome in erasure.outcomes.items()
    }
    return {
        "type": erasure.type,
        "tenant": erasure.tenant,
        "key": exact_json.decode(erasure.subject),
        "row_exists": erasure.row_exists,
        "version": erasure.version,
        "targets": targets,
        "job_examples": examples,
        "kafka": [asdict(each) for each in in_kafka(config, erasure.type)],
    }


def _show(report: dict[str, Any], err: bool = False) -> None:
    done, key = report["version"] is not None, json.dumps(report["key"], ensure_ascii=False, default=str)
    record = f"{report['type']} {key}" + (f" of the tenant {report['tenant']}" if report["tenant"] else "")
    lines = [f"{record}: deleted at version {report['version']}" if done else f"This would erase {record}."]
    for name, target in report["targets"].items():
        state = target["state"] if done else "gets a delete" if target["keeps"] else "is no longer reached"
        lines.append(": ".join(filter(None, [f"  {name}", state, target["reason"]])))
        if purged := [f"{n} {what.replace('_', ' ')}" for what, n in target["purged"].items() if n]:
            lines.append(f"    {'purged' if done else 'to purge'} from the ledger: {', '.join(purged)}")
        if target["keeps"]:
            lines.append(f"    it keeps {target['keeps']}")
    if report["job_examples"]:
        lines.append(f"  {report['job_examples']} example(s) in jobs {'were' if done else 'will be'} removed")
    for each in report["kafka"]:
        endless = _ENDLESS[each["compacted"]]
        until = f"until {each['until']} at the latest" if each["until"] else endless
        lines.append(f"{each['topic']} keeps {each['holds']}, {until}.")
    for line in lines + [f"warning: {_ROW}"] * report["row_exists"]:
        say(line, err=err)
