"""The options of a Redis target."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ...schemas.config.settings import AnyCase, Settings, Text
from ...schemas.config.units import Duration
from .connection import Address, check_url


def _address(text: object) -> Address:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+)):([0-9]{1,5})", str(text).strip())
    if not found or not 0 < int(found[3]) < 65536:
        raise ValueError("write a node as host:port; its user and password are those in url")
    return found[1] or found[2], int(found[3])


class RedisOptions(Settings):
    url: Annotated[str, AfterValidator(str.strip), AfterValidator(check_url)] = Field(
        repr=False, description="The server, or any node of a cluster, as redis://, rediss:// or unix://."
    )
    seeds: list[Annotated[Address, BeforeValidator(_address)]] = Field(
        [], description="Other nodes of the cluster, as host:port, for a start while that of url is down."
    )
    key: Text = Field(description="A template for each record's key, such as order:{id}.")
    mode: Annotated[Literal["store", "invalidate"], AnyCase] = Field(
        "store", description="Whether an event stores its payload, or only removes the key."
    )
    ttl: Duration | None = Field(None, description="How long a key lives after its last write.")
    fence_ttl: Duration | None = Field(
        None, description="How long a fence without a record is kept. An older event is parked."
    )
