"""The configured types, as they are stored where SQL can read them."""

from dataclasses import asdict, dataclass
from typing import Any

from psycopg.types.json import Jsonb

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.template import Template
from ..queries import schema_of


@dataclass(frozen=True)
class Type:
    """A row of the table `types`, whose migrations describe the columns."""

    folded: str
    name: str
    declared: dict[str, Any]
    key: list[str]
    tenant: str | None
    link_literals: list[str] | None
    link_fields: list[str] | None
    columns: list[str] | None = None
    relation: int | None = None
    column_numbers: dict[str, int] | None = None
    numbered_in: int | None = None
    column_names: dict[str, str] | None = None
    table_columns: dict[str, int] | None = None
    left_out: dict[str, str] | None = None
    future_unless: str | None = None
    outputs: dict[str, str] | None = None

    @property
    def joined(self) -> bool:
        return "query" in self.declared

    @property
    def identity(self) -> list[str]:
        """The fields that say which record a row is."""
        return list(dict.fromkeys([*self.key, *filter(None, [self.tenant])]))

    @property
    def fields(self) -> dict[str, str]:
        """The column, of the table or of the query, that is pinned behind each field."""
        return self.outputs or {field: self.column(field) for field in self.columns or ()}

    def column(self, field: str) -> str:
        return (self.column_names or {}).get(field, field)


def declared(config: Config, name: str) -> dict[str, Any]:
    schema = config.schema(name)
    text = {"schema": {"digest": schema.digest, "text": schema.text}} if schema else {}
    return configured(config, name).declared | text


def configured(config: Config, name: str) -> Type:
    """With all that needs neither the database nor a schema file."""
    settings = config.types[name]
    link = Template(settings.link_key) if settings.link_key else None
    return Type(
        folded=name.lower(),
        name=name,
        # Without defaults, so that a setting added by a later release does not look like a change.
        declared=settings.model_dump(mode="json", exclude_defaults=True, exclude={"schema_file"}),
        key=sorted(settings.key or ()),
        tenant=settings.tenant,
        link_literals=link.literals if link else None,
        link_fields=link.fields if link else None,
    )


def stored(connection: Connection, config: Config, only: str | None = None) -> dict[str, Type]:
    """By folded name. It also reads a schema that is older, or not there yet."""
    if connection.execute("SELECT to_regclass(%s)", [f"{schema_of(config)}.types"]).fetchone() == (None,):
        return {}
    rows = connection.execute(
        "SELECT to_jsonb(t) || jsonb_build_object('relation', relation::oid::bigint,"
        f" 'numbered_in', numbered_in::bigint) FROM {schema_of(config)}.types t"
        " WHERE folded = coalesce(%s, folded)",
        [only],
    )
    known = Type.__dataclass_fields__
    return {row["folded"]: Type(**{key: row[key] for key in row if key in known}) for (row,) in rows}


def store(connection: Connection, config: Config, kind: Type) -> None:
    values = {key: Jsonb(it) if isinstance(it, dict) else it for key, it in asdict(kind).items()}
    marks = ", ".join(f"%({key})s" + "::oid" * (key in ("relation", "numbered_in")) for key in values)
    connection.execute(f"DELETE FROM {schema_of(config)}.types WHERE folded = %s", [kind.folded])
    connection.execute(
        f"INSERT INTO {schema_of(config)}.types ({', '.join(values)}) VALUES ({marks})", values
    )
