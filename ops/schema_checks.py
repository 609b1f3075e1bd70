"""All of `laneway schema check`: each schema file against what came before it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..outbox.capture.inference import infer
from ..outbox.queries import schema_of
from ..runtime.postgres import Connection, connect
from ..schemas.avro.compatibility import unreadable
from ..schemas.avro.encoder import source_of
from ..schemas.avro.registry import Registry, SchemaRefused
from ..schemas.avro.schema import AvroSchema
from ..schemas.config import Config
from ..sinks.kafka.avro import subject_of
from ..sinks.kafka.sink import KafkaOptions
from .checks import Finding, Verdict

REGISTRY_SECONDS = 10


def check_schemas(config: Config, names: list[str], level: str, against: Path | None) -> Iterator[Finding]:
    """With `against`, no server is asked."""
    schemas = {name: schema for name in names if (schema := config.schema(name))}
    if against:
        for name, schema in schemas.items():
            yield _compared(f"type {name}, against {against}", schema, AvroSchema.read(against), level)
        return
    with connect(config.source_dsn, "schema check") as connection:
        for name, schema in schemas.items():
            if installed := _installed(connection, config, name):
                yield _compared(f"type {name}, against the installed schema", schema, installed, level)
            else:
                yield Finding(f"type {name}", "ok", ["no earlier schema is installed"])
            if config.types[name].table and not config.types[name].query:
                yield against_table(connection, config, name, schema)
    if config.schema_registry:
        with closing(Registry(config.schema_registry, REGISTRY_SECONDS)) as registry:
            for subject, schema in _subjects(config, names):
                yield _registered(registry, subject, schema)


def _compared(subject: str, new: AvroSchema, old: AvroSchema, level: str) -> Finding:
    problems = _differences(new, old, level)
    return Finding(subject, "failed" if problems else "ok", problems)


def _differences(new: AvroSchema, old: AvroSchema, level: str) -> list[str]:
    problems = []
    if level != "forward":
        problems += [f"the new schema cannot read old data: {each}" for each in unreadable(new, old)]
    if level != "backward":
        problems += [f"the old schema cannot read new data: {each}" for each in unreadable(old, new)]
    return problems


def _installed(connection: Connection, config: Config, name: str) -> AvroSchema | None:
    table = f"{schema_of(config)}.types"
    if connection.execute("SELECT to_regclass(%s)", [table]).fetchone() == (None,):
        return None
    query = f"SELECT declared #>> '{{schema,text}}' FROM {table} WHERE folded = %s"
    (text,) = connection.execute(query, [name.lower()]).fetchone() or (None,)
    return AvroSchema(text, f"the installed schema of {name}") if text else None


def against_table(connection: Connection, config: Config, name: str, schema: AvroSchema) -> Finding:
    columns = [source_of(field) for field in infer(connection, config, name)[0]["fields"]]
    fields = {source_of(field): "default" in field for field in schema.root["fields"]}
    lacking = [
        f"the field '{field}' has no default, and no column is captured for it"
        for field, optional in fields.items()
        if not optional and field not in columns
    ]
    extra = [f"the column '{each}' has no field, so Avro lacks it" for each in columns if each not in fields]
    verdict: Verdict = "failed" if lacking else "warning" if extra else "ok"
    return Finding(f"type {name}, against its table", verdict, lacking + extra)


def _subjects(config: Config, names: list[str]) -> Iterator[tuple[str, AvroSchema]]:
    for target in config.target_names:
        settings = config.target(target)
        if settings.sink != "kafka" or not (types := [name for name in settings.types if name in names]):
            continue
        options = config.sink_options(target, KafkaOptions)
        file = options.schema_file
        schema = AvroSchema.read(config.folder / file) if file else config.schema(types[0])
        if options.format == "avro" and schema:
            yield subject_of(options.topic), schema


def _registered(registry: Registry, subject: str, schema: AvroSchema) -> Finding:
    """The subject's own level decides. Ours only supplies the fields."""
    title = f"subject {subject}"
    try:
        if registry.accepts(subject, schema):
            return Finding(title, "ok")
    except SchemaRefused as error:
        return Finding(title, "failed", [str(error)])
    latest = registry.latest(subject)
    reasons = _differences(schema, latest, "full") if latest else []
    return Finding(title, "failed", [f"the registry finds {schema.origin} incompatible", *reasons])
