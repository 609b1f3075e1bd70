"""docs/configuration.md says what the models do."""

import re
import tomllib
from pathlib import Path

import pytest
from pydantic import BaseModel

from laneway.schemas import settings
from laneway.schemas.config import Config
from laneway.sinks.registry import sink_factory

pytestmark = pytest.mark.quick

PAGE = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text("utf-8")
MODELS = {
    "Top level": settings.RootSettings,
    "`[postgres]`": settings.PostgresSettings,
    "`[ledger]`": settings.LedgerSettings,
    "`[relay]`": settings.RelaySettings,
    "`[spool]`": settings.SpoolSettings,
    "`[schema_registry]`": settings.RegistrySettings,
    "`[types.NAME]`": settings.TypeSettings,
    "`[targets.NAME]`": settings.TargetSettings,
    "`[targets.NAME.retry]`": settings.RetrySettings,
    "`[targets.NAME.reconcile]`": settings.ReconcileSettings,
}


def test_every_model_has_a_section():
    defined = {
        each for each in vars(settings).values() if isinstance(each, type) and issubclass(each, BaseModel)
    }
    assert defined - {BaseModel, settings.Settings} == set(MODELS.values())


@pytest.mark.parametrize("heading", MODELS)
def test_a_section_lists_each_key_with_its_default(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    listed = {
        key: tomllib.loads(f"it = {cell.strip('`')}")["it"] if cell.startswith("`") else cell
        for key, cell in re.findall(r"^\| `(\w+)` \| (.+?) \|", section, re.MULTILINE)
    }
    actual = {}
    for name, field in MODELS[heading].model_fields.items():
        default = "none" if field.default is None or field.default_factory else field.default
        default = list(default) if isinstance(default, tuple) else default
        actual[field.alias or name] = "required" if field.is_required() else default
    assert listed == actual


def test_the_examples_load(monkeypatch):
    for variable in "DATABASE_URL", "REPORTING_URL":
        monkeypatch.setenv(variable, "postgresql://127.0.0.1/shop")
    monkeypatch.setenv("REDIS_URL", "redis://127.0.0.1")
    monkeypatch.setenv("KAFKA_PASSWORD", "an-example-password")
    whole, *parts = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
    assert parts
    for part in {}, *parts:
        config = Config(whole | part)
        assert all((config.postgres.dsn, config.relay.kind, config.kafka))
        for target in config.target_names:
            sink_factory(config, target, {"order": ["id"], "note": ["id"]})
