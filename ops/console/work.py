"""Jobs and drift."""

import secrets
from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ...schemas.commands import Refusal
from ...schemas.job_commands import JobCommand
from ...sinks.registry import is_effect
from ...streams.jobs import Job, Jobs
from ...streams.jobs.repair import findings
from ...streams.jobs.repair.reconciler import read_reconciler
from ...streams.origins.scope import parse_key
from ...streams.reports.doubts import read_shown
from ..cli import job_output
from .site import send, site

MAX_JOBS, SAMPLE = 100, 1000
pages = Blueprint("work", __name__)


def _newest(jobs: Jobs) -> tuple[list[Job], dict[str, str]]:
    """And why the others among them cannot be read."""
    found, unreadable = [], {}
    for id in jobs.ids()[: -MAX_JOBS - 1 : -1]:
        try:
            found.append(jobs.get(id))
        except Refusal as refusal:
            unreadable[id] = str(refusal)
    return found, unreadable


@pages.get("/jobs")
def listed() -> str:
    with Jobs(site().config) as jobs:
        found, unreadable = _newest(jobs)
    return render_template("jobs.html", jobs=found, unreadable=unreadable, show=job_output)


@pages.post("/jobs/<any(pause, resume, cancel, ack):action>")
def act(action: str) -> ResponseReturnValue:
    if receipt := send(JobCommand, {"action": action, "job": request.form["job"]}):
        flash(f"The job {request.form['job']} is {getattr(receipt, 'state', 'changed')}.", "good")
    return redirect(url_for(".listed"), 303)


@pages.get("/drift")
def drift() -> str:
    config, latest = site().config, {}
    names = [name for name in config.target_names if not is_effect(config, name)]
    with Jobs(config) as jobs:
        verifications = [job for job in _newest(jobs)[0] if job.kind == "verify"]
        for name in names:
            if job := next((each for each in verifications if each.intent["target"] == name.lower()), None):
                latest[name] = job, findings.examples(jobs.source, config, job)
    known = {"doubts": read_shown(config)[0], "rounds": read_reconciler(config), "sample": SAMPLE}
    return render_template("drift.html", names=names, latest=latest, show=job_output, **known)


@pages.post("/drift")
def verify() -> ResponseReturnValue:
    scope = request.form["scope"]
    intent = {"kind": "verify", "target": request.form["target"], "repair": scope == "repair"}
    _start(intent | ({"sample": SAMPLE} if scope == "sample" else {}))
    return redirect(url_for(".drift"), 303)


@pages.post("/trace")
def resend() -> ResponseReturnValue:
    record = {name: request.form[name] for name in ("type", "key", "tenant") if request.form.get(name)}
    scope = {name: value for name, value in record.items() if name != "key"}
    keys = [parse_key("key", request.form["key"])]
    _start({"kind": "backfill", "target": request.form["target"], "keys": keys, **scope})
    return redirect(url_for("overview.trace", **record), 303)  # type: ignore[arg-type]


def _start(intent: dict[str, Any]) -> None:
    id = f"{intent['kind']}-{secrets.token_hex(4)}"
    if send(JobCommand, {"action": "start", "job": id, "intent": intent}):
        flash(f"Started the job {id}.", "good")
