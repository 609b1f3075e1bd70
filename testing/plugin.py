"""The fixture `published`. pytest loads this in every run, so it imports nothing else until a test asks."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .published import Published


@pytest.fixture(scope="session")
def laneway_config(pytestconfig: pytest.Config) -> Path:
    """LANEWAY_CONFIG, or else the laneway.toml of pytest's root directory or of the working directory."""
    beside = pytestconfig.rootpath / "laneway.toml"
    return Path(
        os.environ.get("LANEWAY_CONFIG") or (beside if beside.is_file() else "laneway.toml")
    ).absolute()


@pytest.fixture
def laneway_connection(request: pytest.FixtureRequest) -> Any:
    """Where the test writes. Without pytest-django, override it to return your session or connection."""
    if (django := _django(request)) is None:
        pytest.fail(
            "`published` needs the test's database; define a fixture `laneway_connection` that returns your "
            "session or connection, or use pytest-django",
            pytrace=False,
        )
    if not _has_database(request.node):
        pytest.fail("`published` needs a database; mark the test with @pytest.mark.django_db", pytrace=False)
    request.getfixturevalue("db")
    return django


@pytest.fixture
def published(_laneway_prepared: None, laneway_connection: Any, laneway_config: Path) -> "Published":
    """What the test has published, and the captured rows that it has changed: `published.events()`."""
    from .published import Published

    return Published(laneway_connection, laneway_config)


@pytest.fixture(scope="session")
def _laneway_prepared(request: pytest.FixtureRequest, laneway_config: Path) -> None:
    """Its scope puts it before the test's transaction, and before the fixtures that write."""
    if (django := _django(request)) is not None and any(map(_has_database, request.session.items)):
        from .databases import is_for_tests
        from .preparation import prepare

        request.getfixturevalue("django_db_setup")
        if is_for_tests(django):
            with request.getfixturevalue("django_db_blocker").unblock():
                prepare(django, laneway_config)


def _has_database(test: Any) -> bool:
    """Unless a test asks in one of these ways, pytest-django makes none, and `db` would be the real one."""
    asked = {"db", "transactional_db", "live_server"}.intersection(getattr(test, "fixturenames", ()))
    return bool(asked or test.get_closest_marker("django_db"))


def _django(request: pytest.FixtureRequest) -> Any:
    """The default connection, if pytest-django runs a project."""
    conf = sys.modules.get("django.conf")
    if not (request.config.pluginmanager.has_plugin("django") and conf and conf.settings.configured):
        return None
    from django.db import connections  # type: ignore[import-untyped]

    return connections["default"]
