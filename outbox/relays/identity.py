"""A deployment's topics belong to one database. This tells it from its copies.

A dump or a template makes a database with another id, which the row that it took along gives away. A copy of
the files has the same id, like a promoted standby. So the source's relay also keeps a claim in Kafka, and
renews it while it runs. Another server is the source only if that claim has gone quiet, and if it is at the
source's address, or was promoted and the former primary is gone.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import zip_longest
from typing import NamedTuple

import msgspec
import psycopg
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from psycopg.conninfo import make_conninfo

from ...runtime import kafka, postgres
from ...runtime.errors import Halt, LanewayError
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..capture import evidence
from ..queries import schema_of

FORMAT = 1
RENEW_SECONDS, QUIET_SECONDS = 2.0, 5.0
MAX_ADDRESSES = 16
_PROCESS = uuid.uuid4().hex
_SERVER = """
    SELECT concat(system_identifier, ' ', d.oid), extract(epoch FROM pg_postmaster_start_time())::text,
        pg_is_in_recovery()
    FROM pg_control_system(), pg_database d WHERE datname = current_database()
"""


class NotTheSource(LanewayError):
    """Nothing may be sent from this database."""


class Claim(msgspec.Struct):
    """The metadata of the one offset of the group `<name>._source`."""

    laneway: int
    database: str
    server: str
    timeline: int
    adoption: str | None
    home: str
    """For messages."""
    process: str = ""
    renewed: float = 0
    """0 unless a relay holds it."""

    def names(self, other: "Claim") -> bool:
        return (self.database, self.server) == (other.database, other.server)


class _Stored(NamedTuple):
    database: str | None = None
    adoption: uuid.UUID | None = None
    addresses: list[str] = []  # noqa: RUF012


class Registry:
    """Where Kafka keeps the claim. One thread uses it at a time."""

    def __init__(self, config: Config) -> None:
        self._config, self._consumer = config, kafka.consumer(config, config.group("_source"))

    def read(self) -> Claim | None:
        try:
            [found] = kafka.committed(self._consumer, [TopicPartition(self._config.admin_topic, 0)])
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise kafka.unreachable(self._config, error) from None
        if not found.metadata:
            return None
        if (stated := msgspec.json.decode(found.metadata)["laneway"]) > FORMAT:
            raise Halt(
                f"the source's claim has format version {stated}, and this release knows {FORMAT}; upgrade"
            )
        return msgspec.json.decode(found.metadata, type=Claim)

    def write(self, claim: Claim) -> None:
        place = TopicPartition(self._config.admin_topic, 0, 0, msgspec.json.encode(claim).decode())
        try:
            self._consumer.commit(offsets=[place], asynchronous=False)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:  # Events flow without that topic.
                raise kafka.unreachable(self._config, error) from None

    def renewed_since(self, claim: Claim) -> Claim | None:
        """The claim as it is once it has changed, or None once it has gone quiet."""
        deadline = time.monotonic() + min(claim.renewed + QUIET_SECONDS - time.time(), QUIET_SECONDS)
        while claim.process != _PROCESS and time.monotonic() < deadline:
            time.sleep(0.2)
            if (now := self.read()) != claim and now and now.renewed:
                return now
        return None

    def close(self) -> None:
        self._consumer.close()


def require_source(config: Config, source: Connection, thorough: bool = True) -> None:
    """Raises `NotTheSource`. It changes nothing, and needs no schema.

    Unless `thorough`, the database that was last made known at this address passes without a word to Kafka.
    """
    if not thorough:
        stored, [(database, _, standby)] = _stored(config, source), source.execute(_SERVER)
        if stored.database == database and not standby and set(stored.addresses) & set(_addresses(source)):
            return
    with closing(Registry(config)) as registry:
        _require(config, source, registry)


def claim_source(config: Config, source: Connection) -> None:
    """The same, and then make it known."""
    with closing(Registry(config)) as registry:
        _record(config, source, registry, _require(config, source, registry))


@contextmanager
def holding(config: Config, source: Connection) -> Iterator[threading.Event]:
    """For the active relay. Renews the claim on a thread, and sets the event if another has taken it."""
    stop, lost = threading.Event(), threading.Event()

    def renew() -> None:
        with closing(registry):
            while not lost.is_set():
                stopping = stop.wait(RENEW_SECONDS)
                with suppress(LanewayError):  # The relay meets an outage too, and reports it.
                    if (found := registry.read()) and not found.names(ours):
                        lost.set()
                    else:
                        registry.write(msgspec.structs.replace(ours, renewed=0 if stopping else time.time()))
                if stopping:
                    return

    registry = Registry(config)
    try:
        ours = _require(config, source, registry)
        _record(config, source, registry, msgspec.structs.replace(ours, renewed=time.time()))
    except BaseException:
        registry.close()
        raise
    thread = threading.Thread(target=renew, name="claim", daemon=True)
    thread.start()
    try:
        yield lost
    finally:
        stop.set()
        thread.join(RENEW_SECONDS)


def former_source(config: Config, source: Connection) -> str | None:
    """For `adopt`: where the source was, or None if this is it. Raises while a relay still runs there."""
    with closing(Registry(config)) as registry:
        claim, ours = registry.read(), _describe(config, source, _stored(config, source))
        if claim and not claim.names(ours) and (now := registry.renewed_since(claim)) and not now.names(ours):
            raise LanewayError(
                f"a relay still runs on {claim.home}, the source of '{config.name}'; if "
                f"{ours.home} is to take its place, stop those workers and run this again"
            )
        try:
            _require(config, source, registry)
        except NotTheSource:
            return claim.home if claim else "another database"
    return None


def adopt(config: Config, source: Connection) -> None:
    query = f"UPDATE {schema_of(config)}.source SET adoption = gen_random_uuid(), addresses = '{{}}'"
    with source.transaction():  # Nothing shows what it gained or lost while it was a copy.
        source.execute(query)
        for name in [name for name, settings in config.types.items() if settings.table]:
            evidence.note(source, config, name.lower(), "adopted", "another database has become the source")
        source.execute(f"DELETE FROM {schema_of(config)}.examined")
    with closing(Registry(config)) as registry:
        _record(config, source, registry, _describe(config, source, _stored(config, source)))


def _require(config: Config, source: Connection, registry: Registry) -> Claim:
    stored = _stored(config, source)
    ours, claim = _describe(config, source, stored), registry.read()
    if claim and claim.names(ours):
        return msgspec.structs.replace(ours, adoption=claim.adoption)
    if claim is None:
        copied = stored.database != ours.database if stored.database else _relayed_elsewhere(config, source)
        cause = "it is a copy of that database" if copied else None
    elif claim.database != ours.database:
        cause = "it is a copy, or another database"
    elif (now := registry.renewed_since(claim)) is not None:
        cause = None if now.names(ours) else "it is a copy, and a relay still runs on the source"
    elif claim.timeline > ours.timeline > 0 or (stored.database and claim.adoption != ours.adoption):
        cause = "another server has taken its place"
    elif not stored.addresses or set(stored.addresses) & set(_addresses(source)):
        cause = None
    else:
        cause = _beside_former(config, stored, ours, promoted=ours.timeline > claim.timeline)
    if cause is None:
        return ours
    home = claim.home if claim else next(iter(stored.addresses), "another database")
    raise NotTheSource(
        f"{ours.home} is not the source of '{config.name}', whose topics belong to {home}: {cause}. Give a "
        "staging copy a deployment of its own. If it takes the source's place for good, run `laneway adopt`"
    )


def _beside_former(config: Config, stored: _Stored, ours: Claim, promoted: bool) -> str | None:
    """The addresses are the database's own: Kafka must not be able to say where our password goes."""
    for place in stored.addresses:
        host, _, port = place.rpartition(":")
        dsn = make_conninfo(config.source_dsn, host=host, port=port, hostaddr="", target_session_attrs="any")
        with suppress(LanewayError, psycopg.Error), closing(postgres.connect(dsn, "identity", 5)) as former:
            [(database, server, standby)] = former.execute(_SERVER)
            if database == ours.database and not standby:
                return (
                    None if server == ours.server else f"it is a copy, and the source still runs at {place}"
                )
    return None if promoted else "it is at another address, and was not promoted from a standby"


def _relayed_elsewhere(config: Config, source: Connection) -> bool:
    """Before its first claim, a database knows only the file in which a relay last found it."""
    schema = schema_of(config)
    if source.execute("SELECT to_regclass(%s)", [f"{schema}.relayed"]).fetchone() == (None,):
        return False
    rows = source.execute(
        f"SELECT DISTINCT o.topic_id FROM {schema}.relayed o, {schema}.relay r, pg_database d"
        " WHERE datname = current_database() AND to_jsonb(r) ->> 'examined_on' !~ concat('/', d.oid, '/')"
    ).fetchall()
    topic = kafka.describe_topic(config, kafka.admin(config), config.events_topic) if rows else None
    return topic is not None and (topic.id,) in rows


def _record(config: Config, source: Connection, registry: Registry, ours: Claim) -> None:
    known, here = _stored(config, source).addresses, _addresses(source)
    claim = registry.read()
    kept = known if claim is None or claim.names(ours) or set(known) & set(here) else []
    source.execute(
        f"UPDATE {schema_of(config)}.source SET database = %s, adoption = %s, addresses = %s",
        [ours.database, ours.adoption, list(dict.fromkeys(here + kept))[:MAX_ADDRESSES]],
    )
    if ours.renewed or claim is None or not claim.names(ours):
        registry.write(ours)


def _stored(config: Config, source: Connection) -> _Stored:
    table = f"{schema_of(config)}.source"
    if source.execute("SELECT to_regclass(%s)", [table]).fetchone() == (None,):
        return _Stored()
    return _Stored(*source.execute(f"SELECT database, adoption, addresses FROM {table}").fetchone() or ())


def _describe(config: Config, source: Connection, stored: _Stored) -> Claim:
    [(database, server, standby)] = source.execute(_SERVER)
    home = f"{source.info.host}:{source.info.port}/{source.info.dbname}"
    if standby:
        raise LanewayError(f"{home} is a standby; point postgres.dsn at the primary")
    timeline = 0
    with suppress(psycopg.NotSupportedError, psycopg.ProgrammingError):  # A service may have no WAL files.
        [(file,)] = source.execute("SELECT pg_walfile_name(pg_current_wal_lsn())")
        timeline = int(file[:8], 16)
    adoption = str(stored.adoption) if stored.adoption else None
    return Claim(FORMAT, database, server, timeline, adoption, home, _PROCESS)


def _addresses(source: Connection) -> list[str]:
    """Each server that the connection could have gone to."""
    options = source.info.get_parameters()
    hosts = options.get("host", source.info.host).split(",")
    ports = options.get("port", "").split(",")
    return [f"{host}:{port or 5432}" for host, port in zip_longest(hosts, ports, fillvalue=ports[0])]
