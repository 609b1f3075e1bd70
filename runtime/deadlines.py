"""How long Kafka may take with a piece of work: the user's own limit, and more for each byte.

A producer has one limit for all its records. So one that may get large records has none to speak of, and its
caller keeps the time.
"""

from typing import Any

from .settings import ClientSettings

DELIVERY_SECONDS = 10.0
#: In bytes a second. A link that is slower needs a higher `message.timeout.ms`.
SLOWEST_LINK = 32_000
#: What `message.timeout.ms = 0` stands for. A lease must end, or a killed process would keep its work.
UNLIMITED_SECONDS = 3600.0
#: librdkafka's default for one request, and the most that it allows.
REQUEST_SECONDS, MAX_REQUEST_SECONDS = 60, 300
_ALIASES = ("message.timeout.ms", "delivery.timeout.ms")


def given(config: ClientSettings, *names: str) -> float | None:
    """In seconds: the first of these [kafka] properties that is set."""
    for name in names:
        if name in config.kafka:
            try:
                return int(config.kafka[name]) / 1000
            except ValueError:
                raise config.error(f"kafka.{name}", "write a whole number of milliseconds") from None
    return None


def delivery(config: ClientSettings, size: int = 0, least: float | None = None) -> float:
    """The seconds in which Kafka must acknowledge that many bytes."""
    if (seconds := given(config, *_ALIASES)) is None:
        seconds = least or DELIVERY_SECONDS
    return max(seconds or UNLIMITED_SECONDS, least or 0) + size / SLOWEST_LINK


def expiring(seconds: float) -> dict[str, Any]:
    """A producer's properties, for records to fail after that long."""
    return dict.fromkeys(_ALIASES, min(int(seconds * 1000), 2**31 - 1))


def requests(config: ClientSettings, size: int) -> dict[str, Any]:
    """The properties of a client whose requests or replies can be that large."""
    seconds = min(max(size / SLOWEST_LINK, REQUEST_SECONDS), MAX_REQUEST_SECONDS)
    return {"socket.timeout.ms": int((given(config, "socket.timeout.ms") or seconds) * 1000)}


def patient(config: ClientSettings, size: int) -> dict[str, Any]:
    """The properties of a producer whose caller keeps the time, for records up to that size."""
    # A request for metadata that times out behind a large record must not end the connection.
    return expiring(86_400 + delivery(config)) | requests(config, size) | {"socket.max.fails": 0}
