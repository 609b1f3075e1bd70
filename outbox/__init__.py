"""The write side. An application needs only what is exported here, which loads no Kafka client."""

from .errors import IdempotencyConflict, InvalidEvent, NoTransaction, PublishError
from .publishing import apublish, publish

__all__ = ["IdempotencyConflict", "InvalidEvent", "NoTransaction", "PublishError", "apublish", "publish"]
