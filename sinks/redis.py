"""A string key per record, holding the payload's bytes. One script call fences and writes a batch."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ..schemas.event import Event
from ..schemas.settings import Settings, Text
from ..schemas.template import destination
from ..schemas.units import Duration
from .base import APPLIED, STALE, OptionError, Outcome, Reject, Sink, SinkContext
from .ordering import write_around
from .redis_connection import Connection, check_url
from .redis_fences import PREFIX, fence_key, fence_value, unreadable, version_in

# Sent whole with each batch, at 4 kB a call, so that no restart, failover or SCRIPT FLUSH can lose it.
_SCRIPT = Path(__file__).with_suffix(".lua").read_bytes()
_WRITTEN = {ord("a"): APPLIED, ord("s"): STALE}
_COLLISION = ord("c")


class RedisOptions(Settings):
    url: Annotated[str, AfterValidator(str.strip), AfterValidator(check_url)] = Field(
        repr=False, description="The server, as redis://, rediss:// or unix://."
    )
    key: Text = Field(description="A template for each record's key, such as order:{id}.")
    ttl: Duration | None = Field(None, description="How long a key lives after its last write.")


class RedisSink(Sink):
    Options = RedisOptions
    ordered = True

    def __init__(self, options: RedisOptions, context: SinkContext) -> None:
        if options.key.startswith(PREFIX):
            raise OptionError("key", f"keys that start with '{PREFIX}' hold fences; choose another prefix")
        try:
            self._key = destination(options.key, context.keys)
        except ValueError as error:
            raise OptionError("key", error) from None
        self._ttl = str(math.ceil(options.ttl * 1000)) if options.ttl else ""
        self._redis = Connection(options.url, context.timeout)

    def open(self) -> None:
        self._redis.require_primary()
        self._redis.call("EVAL", "return 0", 1, PREFIX)  # Tries the rights to scripts and to fences.

    def close(self) -> None:
        self._redis.close()

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        keys, refused = self._keys(events)
        if not refused:
            letters = self._run(events, keys)
            if not letters.translate(None, b"as"):
                return [_WRITTEN[letter] for letter in letters]
            refused = {i: _refusal(it, keys[i]) for i, it in enumerate(letters) if it not in _WRITTEN}
        return write_around(events, refused, self.write)  # Nothing has been written yet.

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        keys, refused = self._keys(events)
        names = [fence_key(key) for key in keys]
        fences = self._redis.call("MGET", *names) if names else []
        return [
            None if fence is None or index in refused else version_in(name, fence, event)
            for index, (name, fence, event) in enumerate(zip(names, fences, events, strict=True))
        ]

    def advice(self) -> list[str]:
        info, found = self._redis.info(), []
        if not info:
            return ["this user may not run INFO, so eviction and persistence were not checked"]
        policy = info.get("maxmemory_policy", "")
        if policy.startswith("allkeys"):
            found.append(
                f"maxmemory-policy is {policy}, which can evict fences, so a replay could bring back old or "
                "deleted records; use noeviction, or a volatile policy and the target's ttl"
            )
        if info.get("aof_enabled") == "0":
            found.append(
                "appendonly is off, so a crash of Redis loses writes that are not sent again; turn it on"
            )
        return found

    def _run(self, events: Sequence[Event], keys: list[str]) -> bytes:
        fences = [fence_key(key) for key in keys]
        payloads = [b"" if event.deleted else event.payload for event in events]
        reply = self._redis.call(
            "EVAL", _SCRIPT, 2 * len(keys), *keys, *fences, *payloads, *map(fence_value, events), self._ttl
        )
        if not isinstance(reply, bytes):
            raise unreadable(fences[reply[0]], reply[1])
        return reply

    def _keys(self, events: Sequence[Event]) -> tuple[list[str], dict[int, Reject]]:
        keys: list[str] = []
        refused: dict[int, Reject] = {}
        render = self._key
        for event in events:
            try:
                key = render(event)
            except KeyError as field:
                key = ""
                refused[len(keys)] = Reject(f"the record's key has no field {field}", code="missing_key")
            if key.startswith(PREFIX):
                refused[len(keys)] = Reject(
                    f"keys that start with '{PREFIX}' hold fences; start the key template with some text",
                    code="reserved_key",
                )
            keys.append(key)
        return keys, refused


def _refusal(letter: int, key: str) -> Reject:
    if letter == _COLLISION:
        return Reject(
            f"a record of another tenant or type holds the key '{key[:200]}'; add {{tenant}} or {{type}} "
            "to the target's key template",
            code="collision",
        )
    return Reject(
        f"the key '{key[:200]}' holds something other than a string, which Laneway did not write; delete "
        "it, or change the target's key template",
        code="wrong_type",
    )
