"""One target with a destination for each type, as `table = "public.{type}"` asks for."""

from .base import Sink


class Routed(Sink):
    first: Sink
