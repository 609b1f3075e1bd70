"""The targets at a glance, one record's trace, and the audit."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ...runtime.errors import ConfigError, describe
from ...schemas.commands import Command, Refusal
from ...streams.ledger import audit
from ...streams.origins.scope import parse_key
from ...streams.reports import trace as tracing
from .charts import lag_chart, rate_chart
from .site import number, send, site

PAGE_ROWS, PATIENCE_SECONDS = 50, 8.0
pages = Blueprint("overview", __name__)


@pages.get("/")
def targets() -> str:
    config, sampler = site().config, site().sampler
    status = sampler.latest(PATIENCE_SECONDS)
    histories = {name: sampler.history(name) for name in config.target_names}
    charts = {name: (lag_chart(each), rate_chart(each)) for name, each in histories.items()}
    sinks = {name: config.written(name).get("sink") for name in config.target_names}
    return render_template("targets.html", status=status, charts=charts, sinks=sinks, age=sampler.age)


@pages.post("/targets/<any(pause, resume):command>")
def hold(command: str) -> ResponseReturnValue:
    target = request.form["target"]
    if send(Command, {"command": command, "select": {"target": target}}):
        flash(f"{target} will {command} within a few seconds.", "good")
    return redirect(url_for(".targets"), 303)


@pages.get("/trace")
def trace() -> ResponseReturnValue:
    config, asked, found, problem = site().config, request.args, None, None
    if asked.get("type") and asked.get("key"):
        settings = config.all_types.get(asked["type"])
        tenant = asked.get("tenant") or ("" if settings and settings.tenant else None)
        try:
            found = tracing.trace(config, asked["type"], parse_key("key", asked["key"]), tenant)
        except (Refusal, ConfigError) as refusal:
            problem = describe(refusal)
    page = render_template("trace.html", types=config.all_types, asked=asked, found=found, problem=problem)
    return page, 400 if problem else 200


@pages.get("/audit")
def deeds() -> str:
    with site().ledger() as ledger:
        rows = audit.page(site().config, ledger, PAGE_ROWS + 1, number("before"))
    return render_template("audit.html", rows=rows[:PAGE_ROWS], more=len(rows) > PAGE_ROWS)
