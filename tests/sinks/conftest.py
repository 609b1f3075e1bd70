from contextlib import ExitStack

import pytest

from laneway.ops.stack import Stack
from laneway.sinks.base import SinkContext


@pytest.fixture(scope="module")
def private_stack():
    """Like `own_stack`, but started once for the tests of a file."""
    with Stack.temporary() as stack:
        yield stack


@pytest.fixture
def open_sink():
    with ExitStack() as cleanup:

        def make(kind, keys=("id",), timeout=30, **options):
            context = SinkContext("shop", "target", {"order": keys, "invoice": keys}, timeout)
            sink = kind(kind.Options.model_validate(options), context)
            cleanup.callback(sink.close)
            sink.open()
            return sink

        yield make
