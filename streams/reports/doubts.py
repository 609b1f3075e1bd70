"""Doubts for those who only look: `status`, `check`, `trace` and the console."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import psycopg
from confluent_kafka import KafkaException

from ...runtime.errors import ConfigError, LanewayError
from ...schemas.config import Config
from .. import ledger as ledgers
from ..doubts.fingerprint import Fingerprint, change_in_words
from ..doubts.remedies import Shown, repair_or_accept, shown
from ..doubts.store import SETTINGS, Doubt, read_doubts, types_of
from ..doubts.survey import Survey
from ..jobs import store as jobs

_OUTAGES = (LanewayError, psycopg.Error, KafkaException)


@dataclass(frozen=True)
class Change:
    settings: list[str]
    message: str


def read_shown(
    config: Config, targets: Sequence[str] | None = None
) -> tuple[dict[str, list[Shown]], Exception | None]:
    """By target, after a fresh look. And what kept that from the source, if anything did.

    A target is left out where nothing is known against it, but not everything could be looked at.
    """
    targets = config.target_names if targets is None else targets
    changes: dict[str, dict[str, list[str]]] = {}
    trouble, complete = None, False
    with ExitStack() as opened:
        try:
            ledger = opened.enter_context(closing(ledgers.connect(config, timeout=10)))
        except _OUTAGES:
            return {}, None
        try:
            source = opened.enter_context(closing(jobs.connect(config)))
            survey = Survey(config, source, ledger)
            survey.at_source(targets)
            for fingerprint in filter(None, (Fingerprint.of(config, target) for target in targets)):
                changes[fingerprint.target] = fingerprint.changes(source)
            with suppress(*_OUTAGES):  # Whoever asks reports Kafka's outage itself.
                survey.at_kafka(targets)
                complete = True
        except ConfigError:
            raise
        except _OUTAGES as error:
            trouble = error
        stored = read_doubts(ledger, config, targets)
    found = {target: _combined(config, target, changes.get(target, {}), stored) for target in targets}
    return {target: doubts for target, doubts in found.items() if doubts or complete}, trouble


def _combined(config: Config, target: str, changes: dict[str, list[str]], stored: list[Doubt]) -> list[Shown]:
    """`changes` are settings that are not the last writer's. Their doubt is stored once something writes
    under them, and then takes in any earlier one, as it does here."""
    its = {(doubt.type, doubt.cause): doubt for doubt in stored if doubt.target == target}
    found = []
    for type, names in changes.items():
        earlier = its.pop((type, SETTINGS), None)
        detail = change_in_words(names, earlier.facts.get("settings", ()) if earlier else ())
        remedy = "start its workers with these settings"
        if config.target(target).on_change == "report":
            remedy += f"; then {repair_or_accept(config, target, type)}"
        found.append(Shown(types_of(config, target)[type], SETTINGS, detail, remedy, True, None, None))
    return found + shown(config, its.values())


def read_changes(config: Config) -> dict[str, Change]:
    found = {}
    with closing(jobs.connect(config)) as source, closing(ledgers.connect(config, timeout=10)) as ledger:
        stored = [each for each in read_doubts(ledger, config, config.target_names) if each.cause == SETTINGS]
        for target in config.target_names:
            changes = it.changes(source) if (it := Fingerprint.of(config, target)) else {}
            its = [each for each in stored if each.target == target]
            names = {name for each in changes.values() for name in each}
            if names := names.union(*(each.facts.get("settings", ()) for each in its)):
                first = _combined(config, target, changes, its)[0]
                found[target] = Change(sorted(names), f"{change_in_words(names)}; {first.remedy}")
    return found
