"""Dead letters: by cause, as a parked lane, and what is done about them."""

import uuid
from collections.abc import Mapping
from itertools import islice
from typing import Any

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ...schemas.commands import Command, Selection, validated
from ...streams.ledger import dead_letters
from .site import number, send, site

PAGE_ROWS, MAX_GROUPS, PREVIEW_ROWS = 50, 30, 10
FILTERS = ("target", "type", "tenant", "link_key", "error_code")
pages = Blueprint("letters", __name__)


def _given(values: Mapping[str, str]) -> dict[str, str]:
    return {name: values[name] for name in (*FILTERS, "letter", "before") if values.get(name)}


def _select(given: Mapping[str, str]) -> dict[str, Any]:
    return {
        "ids" if name == "letter" else name: [it] if name == "letter" else it for name, it in given.items()
    }


@pages.get("/letters")
def listed() -> str:
    config, given, after = site().config, _given(request.args), number("after")
    selection = validated(Selection, _select(given))
    with site().ledger() as ledger:
        groups = [] if after else dead_letters.groups(config, ledger, selection, MAX_GROUPS)
        found = dead_letters.listing(config, ledger, selection, after=after, page_rows=PAGE_ROWS + 1)
        rows = list(islice(found, PAGE_ROWS + 1))
    return render_template(
        "letters.html",
        filters=FILTERS,
        given=given,
        groups=groups,
        rows=rows[:PAGE_ROWS],
        more=rows[PAGE_ROWS:],
    )


@pages.get("/letters/<int(max=999999999999999999):id>")
def lane(id: int) -> str:
    with site().ledger() as ledger:
        letter = dead_letters.show(site().config, ledger, id, PAGE_ROWS)
        if letter is None:
            abort(404, f"There is no dead letter {id}. One that has ended is kept for ledger.retention.")
        now = dead_letters.lane_now(ledger, id)
    return render_template("lane.html", letter=letter, now=now)


@pages.get("/letters/<any(requeue, discard):command>")
def preview(command: str) -> str:
    config, given = site().config, _given(request.args)
    with site().ledger() as ledger:
        # So that the command takes nothing that has failed since this was shown.
        given["before"] = ledger.execute("SELECT clock_timestamp()").fetchall()[0][0].isoformat()
        selection = validated(Selection, _select(given))
        reach = dead_letters.reach(config, ledger, selection)
        rows = list(
            islice(dead_letters.listing(config, ledger, selection, page_rows=PREVIEW_ROWS), PREVIEW_ROWS)
        )
    return render_template(
        "preview.html", command=command, given=given, reach=reach, rows=rows, id=uuid.uuid4()
    )


@pages.post("/letters/<any(requeue, discard):command>")
def act(command: str) -> ResponseReturnValue:
    given = _given(request.form)
    if "before" not in given:
        abort(400, "This form skipped its preview.")
    if receipt := send(Command, {"command": command, "select": _select(given)}):
        done = "Requeued" if command == "requeue" else "Discarded"
        left = f" {receipt.skipped:,} uncertain one(s) were left alone." if receipt.skipped else ""
        flash(f"{done} {receipt.matched:,} dead letter{'s' * (receipt.matched != 1)}.{left}", "good")
    return redirect(
        url_for(".lane", id=int(given["letter"])) if "letter" in given else url_for(".listed"), 303
    )


def _resolution(id: int, values: Mapping[str, str]) -> dict[str, Any]:
    if (answer := values.get("answer")) not in ("applied", "resend", "discard"):
        abort(400, "Say whether the call took effect.")
    fields = {"applied": answer == "applied", "discard": answer == "discard"}
    return {
        "command": "resolve",
        "select": {"ids": [id]},
        "remote_id": values.get("remote_id") or None,
        **fields,
    }


@pages.get("/letters/<int(max=999999999999999999):id>/resolve")
def preview_resolve(id: int) -> str:
    command = validated(Command, _resolution(id, request.args) | {"id": str(uuid.uuid4())})
    with site().ledger() as ledger:
        letter = dead_letters.show(site().config, ledger, id, 0) or abort(404)
    return render_template("resolve.html", letter=letter, command=command, answer=request.args["answer"])


@pages.post("/letters/<int(max=999999999999999999):id>/resolve")
def resolve(id: int) -> ResponseReturnValue:
    if send(Command, _resolution(id, request.form)):
        flash(f"Resolved dead letter {id}.", "good")
    return redirect(url_for(".lane", id=id), 303)
