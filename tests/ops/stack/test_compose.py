"""What can be checked of the Compose deployment without a Docker engine."""

import json
import subprocess
import tomllib
from pathlib import Path

import psycopg
import pytest

from laneway.ops.stack import cache
from laneway.schemas.config import load_config
from tests.support.containers import IMAGES
from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples" / "compose"


@pytest.fixture(scope="module")
def services():
    compose = cache.conda("compose", "docker-compose=5.5.1") / "bin" / "docker-compose"
    return json.loads(subprocess.check_output([compose, "config", "--format", "json"], cwd=ROOT))["services"]


def test_the_file_is_valid_and_complete(services):
    assert services["worker"]["deploy"]["replicas"] == 2
    assert {name: services[name]["image"] for name in IMAGES} == IMAGES
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["init"]
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(v["source"]).exists() for v in service.get("volumes", []) if v["type"] == "bind")


def test_the_workers_have_every_variable_of_the_configuration(services, monkeypatch):
    for variable, value in services["worker"]["environment"].items():
        monkeypatch.setenv(variable, value)
    config = load_config(EXAMPLE / "laneway.toml")
    assert config.kafka["bootstrap.servers"] in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert config.relay.connect_url == "http://connect:8083"
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] in config.postgres.dsn
    assert [config.target(name).sink for name in config.target_names] == ["redis", "postgres"]


def test_the_tables_have_the_captured_columns(database):
    document = tomllib.loads((EXAMPLE / "laneway.toml").read_text())
    with psycopg.connect(database) as connection:
        for file, table in [("app.sql", "orders"), ("reporting.sql", "order_view")]:
            connection.execute((EXAMPLE / file).read_text())
            columns = [column.name for column in connection.execute(f"TABLE {table}").description]
            assert columns == document["types"]["order"]["columns"]


def test_the_image_is_built_from_every_source_folder():
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    assert {f"!{folder}" for folder in folders.values()} <= set((ROOT / ".dockerignore").read_text().split())
