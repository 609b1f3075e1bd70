"""Why an event was not published."""

from ..schemas.errors import LanewayError


class PublishError(LanewayError):
    """Nothing was published. Roll the transaction back."""


class InvalidEvent(PublishError, ValueError):
    """The event breaks a rule or a limit, and would again."""


class IdempotencyConflict(PublishError):
    """The idempotency key was already used for other content."""


class NoTransaction(PublishError):
    """The event would commit on its own, apart from the change that it reports."""
