"""All of `laneway schema fit`: the configuration against a migrated database, which is only read."""

from collections.abc import Iterator
from typing import NamedTuple

from ..outbox.capture import install, registry
from ..outbox.capture.patterns import match_tables
from ..outbox.capture.plans import Plan, plan_type
from ..outbox.capture.registry import Type
from ..runtime.errors import ConfigError, MissingVariable, printable
from ..runtime.postgres import Connection, connect
from ..schemas.config import Config
from ..schemas.config.detached import detached, with_sections
from ..sinks.registry import MissingPackage, check_names, sink_class
from .checks import Finding
from .schema_checks import against_table

#: What stands in for a sink's address while its other options are checked. No sink is opened.
_SCHEMES = {"postgres": "postgresql", "pg": "postgresql", "redis": "redis", "neo4j": "bolt"}
_SCHEMES |= dict.fromkeys(("mongo", "mongodb"), "mongodb")
_ADDRESSES = ("dsn", "url", "endpoint")


class Fit(NamedTuple):
    findings: list[Finding]
    leaving: list[str]
    """A line for each field that would leave after `laneway init`."""
    installed: list[str]
    """The same, for those that leave this database now."""


def examine(config: Config, dsn: str) -> Fit:
    config = detached(config)
    with connect(dsn, "schema fit") as connection:
        install.resolve(connection, detached(config, types={}, targets={}))  # The server and the schema.
        stored, findings, plans = registry.stored(connection, config), list[Finding](), list[Plan]()
        try:
            config, left_out = match_tables(connection, config)
        except ConfigError as refusal:
            findings.append(_misfit("capture", refusal))
        else:
            verdict = Finding("capture", "warning", left_out) if left_out else Finding("capture", "ok")
            findings += [verdict] * bool(config.capture)
        whole = not any(each.misconfigured for each in findings)
        for name in config.types:
            findings += _type(connection, config, name, stored.get(name.lower()), plans)
    if whole:
        findings += [_target(config, target, plans) for target in config.target_names]
    else:
        findings += [Finding(f"target {it}", "skipped", ["needs capture"]) for it in config.target_names]
    leaving = [line for plan in plans for line in _lines(plan, plan.kind, plan.kind.fields)]
    installed = [line for plan in plans if plan.before for line in _lines(plan, plan.before, plan.sent)]
    return Fit(findings, sorted(leaving), sorted(installed))


def _type(
    connection: Connection, config: Config, name: str, before: Type | None, plans: list[Plan]
) -> Iterator[Finding]:
    try:
        schema, plan = config.schema(name), plan_type(connection, config, name, before)
    except ConfigError as refusal:
        yield _misfit(f"type {name}", refusal)
        return
    plans.append(plan)
    changes = [f"{detail}, so its copies will be in doubt" for _, detail in plan.changes()]
    yield Finding(f"type {name}", "warning" if changes else "ok", changes)
    if schema and plan.table and not plan.kind.joined:
        finding = against_table(connection, config, name, schema)
        yield finding._replace(misconfigured=finding.verdict == "failed")


def _target(config: Config, target: str, plans: list[Plan]) -> Finding:
    subject, planned = f"target {target}", {plan.kind.name: plan.kind for plan in plans}
    keys = {name: it.key for name, it in config.all_types.items() if it.key}
    keys = {name: tuple(kind.key) for name, kind in planned.items()} | keys
    unset: list[str] = []
    try:
        if broken := [it for it in config.target(target).types if it in config.types and it not in planned]:
            return Finding(subject, "skipped", [f"needs type {broken[0]}"])
        fields = {name: kind.columns for name, kind in planned.items()}
        check_names(config, target, keys, fields)
        config = _with_stand_ins(config, target, unset)
        config.sink_options(target, sink_class(config, target).Options)
        check_names(config, target, keys, fields)
    except ConfigError as refusal:
        ours = any(f"targets.{target}.{option}" in str(refusal) for option in unset)
        if ours or isinstance(refusal, MissingVariable | MissingPackage):
            reason = f"set the variables of {', '.join(unset)}" if ours else str(refusal)
            return Finding(subject, "skipped", [f"not all of its options could be checked: {reason}"])
        return _misfit(subject, refusal)
    return Finding(subject, "ok")


def _with_stand_ins(config: Config, target: str, unset: list[str]) -> Config:
    """Gives a value to each option that needs a variable which is not set, and notes those in `unset`."""
    table, model = dict(config.written(target)), sink_class(config, target).Options
    address = f"{_SCHEMES.get(config.common(target).sink, 'https')}://unset.invalid"
    while True:
        trial = with_sections(config, targets={target: table}).with_tables(config.tables)
        try:
            trial.sink_options(target, model)
        except MissingVariable as error:
            option = next((it for it in table if f"targets.{target}.{it}: " in str(error)), None)
            if option is None or not isinstance(table[option], str):
                raise
            unset.append(option)
            table[option] = address + "/unset" * ("mongo" in address) if option in _ADDRESSES else "unset"
        else:
            return trial


def _misfit(subject: str, refusal: ConfigError) -> Finding:
    return Finding(subject, "failed", str(refusal).splitlines(), misconfigured=True)


def _lines(plan: Plan, kind: Type, fields: dict[str, str]) -> list[str]:
    if plan.table is None or kind.relation != plan.table.oid:
        return []
    table = "the query on " * kind.joined + plan.table.name
    lines = [
        f"{kind.name}.{field} from {table}" + f", column {column}" * (column != field)
        for field, column in fields.items()
    ]
    old = kind.declared.get("old_values")
    lines += [f"old({kind.name}.{it}) from {table}" for it in (fields if old is True else old or ())]
    lines += [f"{kind.name}.* from {table}, with later columns"] * bool(kind.future_unless)
    return list(map(printable, lines))
