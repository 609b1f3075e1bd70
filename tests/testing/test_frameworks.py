"""The manual's examples, in real Django and Alembic projects."""

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.deployment import query
from tests.testing.conftest import TABLE

SETTINGS = """
import os, sys
if os.environ.get("DRIVER") == "psycopg2":  # Django takes psycopg 3 if it can import it.
    hidden = {{name: sys.modules.pop(name) for name in list(sys.modules) if name == "psycopg"}}
    sys.modules["psycopg"] = None
    import django.db.backends.postgresql.base as base
    assert not base.is_psycopg3
    del sys.modules["psycopg"]
    sys.modules.update(hidden)
INSTALLED_APPS, SECRET_KEY = ["shop"], "none"
DATABASES = {{"default": {{"ENGINE": "django.db.backends.postgresql", "NAME": {dbname!r}, "USER": {user!r},
    "PASSWORD": {password!r}, "HOST": {host!r}, "PORT": {port!r}}}}}
"""
MODELS = """
from django.db import models

class Order(models.Model):
    id = models.BigAutoField(primary_key=True)
    status = models.TextField()
    total = models.IntegerField()
"""
ORDERS = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("shop", "0001_laneway")]
    operations = [migrations.CreateModel("Order", [
        ("id", models.BigAutoField(primary_key=True)),
        ("status", models.TextField()),
        ("total", models.IntegerField()),
    ])]
"""
CASES = """
from django.db import transaction
from django.test import TestCase, TransactionTestCase
from laneway.outbox.django import publish
from laneway.testing.django import PublishedMixin
from shop.models import Order

class OnlyMigrated(TestCase):
    def test_publishes(self):
        publish("note", {"id": 1})

class WithData(PublishedMixin, TestCase):
    @classmethod
    def setUpTestData(cls):
        Order.objects.create(status="old", total=1)

    def test_sees_only_its_own(self):
        Order.objects.update(status="paid")
        self.assertEqual([event.data["status"] for event in self.published.events()], ["paid"])

class Flushed(PublishedMixin, TransactionTestCase):
    def test_first(self):
        with transaction.atomic():
            Order.objects.create(status="new", total=1)
            publish("note", {"id": 1}, idempotency_key="the same in each test")
        self.assertEqual([event.type for event in self.published.events()], ["order", "note"])

    test_after_a_flush = test_first
"""
FIXTURES = """
import pytest
from django.db import transaction
from laneway.testing import Harness
from shop.models import Order

@pytest.fixture
def order(db):
    return Order.objects.create(status="new", total=3)

def test_after_a_fixture_that_writes(order, published):
    order.status = "paid"
    order.save()
    harness = Harness(target="paid")
    harness.feed(published.events())
    harness.run()
    assert [event.data for event in harness.received] == [{"id": order.id, "amount": 3}]

@pytest.mark.parametrize("again", [1, 2])
def test_what_is_rolled_back_is_not_there(published, transactional_db, again):
    with transaction.atomic():
        Order.objects.create(status="lost", total=1)
        assert len(published.events()) == 1
        transaction.set_rollback(True)
    Order.objects.create(status="kept", total=1)
    assert [event.data["status"] for event in published.events()] == ["kept"]
"""
ENVIRONMENT = """
import asyncio, os
from alembic import context
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

url = os.environ["TEST_DATABASE_URL"]

def migrate(connection=None):
    context.configure(connection=connection, url=url)
    with context.begin_transaction():
        context.run_migrations()

async def migrate_async():
    async with create_async_engine(url).connect() as connection:
        await connection.run_sync(migrate)

if context.is_offline_mode():
    migrate()
elif "asyncpg" in url:
    asyncio.run(migrate_async())
else:
    with create_engine(url).connect() as connection:
        migrate(connection)
"""
REVISION = f"""
import os
from alembic import op
revision, down_revision = "orders", "laneway"

def upgrade():
    op.execute({TABLE!r})
    assert "BREAK" not in os.environ
"""
WITH_A_SESSION = """
import pytest
from laneway.outbox.sqlalchemy import publish
from sqlalchemy import text

@pytest.mark.parametrize("again", [1, 2])
def test_it(session, published, again):
    session.execute(text("INSERT INTO shop_order VALUES (1, 'new', 5)"))
    version = publish(session, "note", {"id": 1})
    order, note = published.events()
    assert (order.key, order.link_key, note.version) == ({"id": 1}, "order:1", version)
"""
INSTALLED = "SELECT to_regnamespace('laneway') IS NOT NULL"


@pytest.fixture
def django(application, database):
    application.write("settings.py", SETTINGS.format(**{"password": ""} | conninfo_to_dict(database)))
    application.environment["DJANGO_SETTINGS_MODULE"] = "settings"
    application.copy("shop/migrations/0001_laneway.py", "shop/tests.py", "test_orders.py")
    for name in "shop/__init__.py", "shop/migrations/__init__.py":
        application.write(name, "")
    application.write("shop/models.py", MODELS)
    application.write("shop/migrations/0002_orders.py", ORDERS)
    return application


@pytest.fixture
def alembic(application):
    application.write("alembic.ini", "[alembic]\nscript_location = migrations\npath_separator = os\n")
    application.write("migrations/env.py", ENVIRONMENT)
    application.write("migrations/versions/orders.py", REVISION)
    application.copy("migrations/versions/laneway.py", "conftest.py")
    return application


def use(alembic, database, driver):
    alembic.environment["TEST_DATABASE_URL"] = f"postgresql+{driver}://{database.partition('://')[2]}"


@pytest.mark.parametrize(("driver", "options"), [("psycopg", ["--parallel=2"]), ("psycopg2", [])])
def test_djangos_own_runner(django, database, driver, options):
    django.environment |= {"DRIVER": driver, "DATABASE_URL": database}
    django.write("shop/test_cases.py", CASES)
    assert "Ran 5 tests" in django.run("-m", "django", "test", "shop", "--noinput", *options)
    assert query(database, INSTALLED) == [(False,)]


def test_pytest_django(django, database):
    django.write("test_fixtures.py", FIXTURES)
    assert "4 passed" in django.pytest("test_fixtures.py", "test_orders.py")

    django.write("test_unmarked.py", "def test_it(published): pass")
    assert "mark the test with @pytest.mark.django_db" in django.pytest("test_unmarked.py", expect=1)
    assert query(database, INSTALLED) == [(False,)]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_alembic_and_a_session(alembic, database, driver):
    use(alembic, database, driver)
    alembic.write("test_session.py", WITH_A_SESSION)
    alembic.copy("test_paid.py")
    assert "3 passed" in alembic.pytest("-pno:django")


def test_alembic_rolls_it_back_and_prints_it(alembic, database):
    use(alembic, database, "asyncpg")
    alembic.environment["BREAK"] = "1"
    assert "Laneway" not in alembic.run("-m", "alembic", "upgrade", "head", expect=1)
    assert query(database, INSTALLED) == [(False,)]

    del alembic.environment["BREAK"]
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(alembic.run("-m", "alembic", "upgrade", "head", "--sql"))
        connection.execute("""SELECT laneway.publish('note', '{"id": 1}')""")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("testing.plugin", "psycopg pydantic msgspec django confluent_kafka"),
        ("outbox.migrations.script", "structlog confluent_kafka typer laneway.sinks laneway.ops"),
    ],
)
def test_what_an_application_always_imports_is_light(application, module, unwanted):
    loaded = application.run("-c", f"import sys, laneway.{module}; print(*sys.modules)").split()
    assert set(loaded) & set(unwanted.split()) == set()
