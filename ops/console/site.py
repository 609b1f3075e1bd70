"""What the pages share."""

import uuid
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from flask import current_app, flash, g, request

from ...runtime.errors import describe
from ...runtime.postgres import Connection
from ...schemas.commands import Command, Receipt, validated
from ...schemas.config import Config
from ...schemas.job_commands import JobCommand
from ...streams import ledger
from ...streams.control.client import NoAnswer, send_command
from ..sampler import Sampler

RECEIPT_SECONDS = 20


@dataclass(frozen=True)
class Site:
    config: Config
    sampler: Sampler

    def ledger(self) -> closing[Connection]:
        return closing(ledger.connect(self.config, timeout=15))


def site() -> Site:
    found: Site = current_app.extensions["laneway"]
    return found


def number(name: str) -> int:
    """From the query. Anything else counts as 0."""
    text = request.args.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else 0


def send(model: type[Command] | type[JobCommand], fields: dict[str, Any]) -> Receipt | None:
    """The receipt if it was done. Otherwise the next page says why not.

    The form carries the command's id, so that sending it twice does it once.
    """
    sender = {"id": request.form.get("id") or str(uuid.uuid4()), "actor": g.actor}
    command = (
        validated(Command, fields | sender) if model is Command else validated(JobCommand, fields | sender)
    )
    try:
        receipt = send_command(site().config, command, RECEIPT_SECONDS)
    except NoAnswer as silence:
        flash(describe(silence), "warn")
        return None
    if receipt.status != "done":
        flash(f"{receipt.status.capitalize()}: {receipt.error}", "bad")
        return None
    return receipt
