"""The options of a Neo4j target."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ...schemas.config.settings import AnyCase, Settings, Text

SCHEMES = tuple(f"{kind}{tls}" for kind in ("bolt", "neo4j") for tls in ("", "+s", "+ssc"))


def check_name(value: str) -> str:
    """A name goes into Cypher between backticks, and there `\\u0060` would end it as a backtick does."""
    if not re.fullmatch(r"[^`\\\x00-\x1f]{1,255}", value):
        raise ValueError("a name in Neo4j has 1 to 255 characters, and no backtick or backslash")
    if value.lower().startswith("_laneway"):
        raise ValueError("names that start with '_laneway' are Laneway's own; choose another")
    return value


def _url(value: str) -> str:
    try:
        parts = urlsplit(value)
        valid = parts.scheme in SCHEMES and bool(parts.hostname) and parts.port != 0 and "@" not in value
        valid = valid and parts.path in ("", "/") and not (parts.query and parts.scheme.startswith("bolt"))
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(
            "write an address such as bolt://host:7687 or neo4j+s://host; user, password and database "
            "have options of their own"
        )
    return value


Name = Annotated[str, AfterValidator(check_name)]
Conversion = Annotated[Literal["text", "date", "datetime"], AnyCase]


class Relationship(Settings):
    type: Name = Field(description="The relationship's type.")
    label: Name = Field(description="The label of the node at its other end.")
    key: dict[Name, Text] = Field(
        min_length=1, description="That node's key properties, each with our field."
    )
    direction: Annotated[Literal["out", "in"], AnyCase] = Field("out", description="Seen from the record.")
    shared: bool = Field(False, description="The other node belongs to no tenant.")


class Neo4jOptions(Settings):
    url: Annotated[str, AfterValidator(str.strip), AfterValidator(_url)] = Field(description="The server.")
    user: Text = Field("neo4j", description="The user.")
    password: Text | None = Field(None, description="Leave it out where authentication is off.")
    database: Text = Field("neo4j", description="The database.")
    label: Name = Field(description="The label of each record's node. `{type}` gives each type its own.")
    tenant_property: Name | None = Field(None, description="Receives the tenant, as a part of the key.")
    convert: dict[str, Conversion] = Field(default_factory=dict, description="Fields stored as another type.")
    relationships: tuple[Relationship, ...] = Field((), description="Made from reference fields.")
