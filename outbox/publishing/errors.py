"""Why an event was not published."""

from ...runtime.errors import LanewayError


class PublishError(LanewayError):
    """Nothing was published. Roll the transaction back."""


class InvalidEvent(PublishError, ValueError):
    """The event breaks a rule or a limit, and would again."""


class IdempotencyConflict(PublishError):
    """The idempotency key was already used for other content."""


class NoTransaction(PublishError):
    """The event would commit on its own, apart from the change that it reports."""


class SpoolError(PublishError):
    """The spool cannot do what was asked. A write that ends so is not acknowledged."""


class SpoolBusy(SpoolError):
    """The queue of writes is full, or another process keeps the file locked. Try again later."""


class SpoolFull(SpoolError):
    """The disk is full, or the file has reached `max_bytes`."""


class SpoolDamaged(SpoolError):
    """The file is not as it was written."""
