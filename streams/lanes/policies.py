"""What the lane rules need to know of a target and its sink."""

from ...schemas.config.settings import TargetSettings
from ...sinks.base import Sink
from ...sinks.shaping.sink import backend_of, has_fences
from ..rules.policy import Policy


def heals(settings: TargetSettings, sink: Sink) -> bool:
    """Only a fenced projection is known to need nothing but a record's last state."""
    return sink.heal and (has_fences(sink) if settings.heal is None else settings.heal)


def policy_for(target: str, settings: TargetSettings, sink: Sink, checkpoints: bool = False) -> Policy:
    return Policy(
        target=target,
        retry=settings.retry,
        coalesce=heals(settings, sink) and sink.coalesce,
        ordered=sink.ordered,
        probe=heals(settings, sink) and has_fences(sink),
        max_parked=settings.max_parked,
        batch_size=settings.batch_size,
        batch_bytes=settings.batch_bytes,
        checkpoints=checkpoints,
        interval=backend_of(sink).interval,
    )
