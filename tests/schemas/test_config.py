import copy
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneway.runtime.errors import ConfigError, MissingVariable, redact
from laneway.schemas.config import MAX_CONFIG_BYTES, Config, load_config
from laneway.sinks.registry import check_options
from tests.schemas.properties import seeded

pytestmark = pytest.mark.quick

GOOD = """\
name = "shop"
partitions = 6

[postgres]
dsn = "postgresql://app@127.0.0.1:5432/shop"

[kafka]
"bootstrap.servers" = "127.0.0.1:9092"

[relay]
kind = "builtin"

[types.order]
table = "public.orders"
link_key = "customer:{customer_id}"

[types.note]
key = ["id"]

[targets.cache]
sink = "redis"
url = "redis://127.0.0.1:6379/0"
types = ["order"]
key = "café:{id}"
retry = { attempts = 5, first_delay = "200ms" }
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        file = tmp_path / "laneway.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        config = load_config(file)
        check_options(config)
        return config

    return load


def meaning(config):
    tables = [config.postgres, config.relay, *config.types.values(), config.target("cache")]
    return config.name, config.partitions, config.kafka, [table.model_dump() for table in tables]


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        GOOD.replace("\n", "\r\r\n"),
        GOOD + "\x1a",
        "\ufeff\ufeff" + GOOD,
        GOOD.replace('"redis"', '" Redis"').replace("builtin", "BUILTIN"),
        GOOD.replace('"bootstrap.servers"', "bootstrap.servers"),
        GOOD.replace('"127.0.0.1:9092"', '["127.0.0.1:9092"]'),
        GOOD.replace('9092"', '9092\\r"'),
        GOOD.replace('["order"]', '"ORD*"'),
        GOOD.replace("= 6", '= "${NOT_SET_ANYWHERE:-6}"'),
    ],
    ids=range(13),
)
def test_other_spellings_mean_the_same(load, content):
    assert meaning(load(content)) == meaning(load(GOOD))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("partitions", "partitons", "partitons: unknown key; did you mean 'partitions'?"),
        ("[targets.", "[target.", "target: unknown key; did you mean 'targets'?"),
        ("[postgres]", "[Postgres]", "Postgres: unknown key; did you mean 'postgres'?"),
        ("dsn", "dns", "postgres.dns: unknown key; did you mean 'dsn'?"),
        ('"bootstrap.servers"', "bootstrap_servers", "kafka.bootstrap_servers: unknown key; did you mean 'b"),
        ('"builtin"', '"built-in"', "relay.kind: not a valid choice; did you mean 'builtin'?"),
        ("link_key", "linkkey", "types.order.linkkey: unknown key; did you mean 'link_key'?"),
        ("sink =", "snk =", "targets.cache.snk: unknown key; did you mean 'sink'?"),
        ('"redis"', '"reddis"', "targets.cache.sink: no sink 'reddis'; did you mean 'redis'?"),
        ("url", "uri", "targets.cache.uri: unknown key; did you mean 'url'?"),
        ("retry", "retries", "targets.cache.retries: unknown key; did you mean 'retry'?"),
        ("attempts", "atempts", "targets.cache.retry.atempts: unknown key; did you mean 'attempts'?"),
        ('["order"]', '["orders"]', "targets.cache.types: no type 'orders'; did you mean 'order'?"),
        ('"200ms"', "200", "targets.cache.retry.first_delay: write a positive duration with its unit"),
        ("= 6", "= 0", "partitions: must be greater than or equal to 1"),
        ("= 6", "= true", "partitions: write a whole number"),
        ("= 6", "= " + "9" * 5000, "not valid TOML"),
        ("= 6", '= 6\nmax_event_bytes = "1GB"', "max_event_bytes: can be at most 64MiB"),
        ("[relay]", "[relay]\npartitions = 3", "relay.partitions: belongs at the top of the file"),
        ("[relay]", "partitions = 3\n[relay]", "kafka.partitions: belongs at the top of the file"),
        ('name = "shop"', "", "name: is required"),
        ('"shop"', '"my shop"', "name: a name is"),
        ('"shop"', '"${SHOP"', "name: write ${NAME}"),
        ('"shop"', "\u201cshop\u201d", "line 1 has U+201C LEFT DOUBLE QUOTATION MARK"),
        ("partitions =", "partitions\u00a0=", "line 2 has U+00A0 NO-BREAK SPACE"),
        ("[types.note]", "[types.Order]", "types.Order: differs from 'order' only in case"),
        ("[targets.cache]", "[[targets]]", "targets: must be a table"),
        ('key = ["id"]', "", "types.note: give a table to capture"),
        ("{customer_id}", "{customer_id", "types.order.link_key: a '{' has no partner"),
        ("[relay]", "[relay", "line 10"),
        ("name", "```toml\nname", "line 1 is a Markdown fence"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(load, tmp_path, old, new, message):
    with pytest.raises(ConfigError) as refusal:
        load(GOOD.replace(old, new))
    assert str(refusal.value).startswith(f"{tmp_path / 'laneway.toml'}: ")
    assert message in str(refusal.value)


def test_a_file_that_is_no_configuration_is_refused(load, tmp_path):
    with pytest.raises(ConfigError, match=r"No such file.*--config"):
        load_config(tmp_path / "absent.toml")
    with pytest.raises(ConfigError, match="save the file as UTF-8"):
        load(GOOD.encode("cp1252"))
    with pytest.raises(ConfigError, match="at most"):
        load("#" * (MAX_CONFIG_BYTES + 1))
    with pytest.raises(ConfigError, match="not valid TOML"):
        load("a = " + "[" * 5000)


def test_a_variable_is_needed_only_where_it_is_used(load, monkeypatch):
    config = load(GOOD.replace("postgresql://app@127.0.0.1:5432/shop", "${SOURCE_OF_THIS_TEST}"))
    assert config.target("cache").types == ("order",)
    with pytest.raises(MissingVariable, match=r"postgres\.dsn: set the environment variable SOURCE_OF_THIS"):
        _ = config.postgres
    monkeypatch.setenv("SOURCE_OF_THIS_TEST", "dbname=${not_expanded_again}")
    assert config.postgres.dsn == "dbname=${not_expanded_again}"


def test_a_literal_dollar_and_a_default_for_an_empty_variable(load, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    config = load(GOOD.replace("[kafka]", '[kafka]\nclient.id = "$${a}$b${EMPTY:-c}${EMPTY}"'))
    assert config.kafka["client.id"] == "${a}$bc"


@pytest.mark.parametrize("password", ["pa@ss-w0rd", "pa/ss-w0rd", "pa ss-w0rd%", "pa%zzss-w0rd"])
def test_a_badly_escaped_password_is_refused_without_being_shown(load, password):
    with pytest.raises(ConfigError, match="percent-encoded") as refusal:
        load(GOOD.replace("app@", f"app:{password}@"))
    assert "w0rd" not in str(refusal.value)


def test_a_password_written_as_a_number_is_still_a_secret(load):
    load(GOOD.replace("[kafka]", "[kafka]\nsasl.password = 8675309421"))
    assert redact("refused 8675309421") == "refused ***"


def places(table, path=()):
    for key, value in table.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from places(value, (*path, key))


DOCUMENT = tomllib.loads(GOOD)
VALUES = st.recursive(
    st.text() | st.text("${}:-A[*") | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=4,
)


@seeded
@given(st.sampled_from(list(places(DOCUMENT))), VALUES)
def test_any_value_anywhere_is_accepted_or_refused_by_name(path, value):
    document = table = copy.deepcopy(DOCUMENT)
    for key in path[:-1]:
        table = table[key]
    table[path[-1]] = value
    try:
        config = Config(document, "some.toml")
        check_options(config)
        said = config.source
    except ConfigError as refusal:
        said = str(refusal)
    assert said.startswith("some.toml")
