import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from typing import NamedTuple

import pytest
import structlog

from laneway.ops.cli import main
from laneway.runtime import logs


class Done(NamedTuple):
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def laneway(shop, monkeypatch):
    """Like `shop.cli`, but in this process, which saves a second of imports on each call."""
    monkeypatch.setenv("LANEWAY_CONFIG", shop.environment["LANEWAY_CONFIG"])
    # As in a real process, the log stays out of what a command prints.
    quiet = partial(structlog.configure, logger_factory=structlog.PrintLoggerFactory(sys.__stderr__))
    monkeypatch.setattr(logs, "configure_logging", lambda **_: quiet())

    def run(*arguments, expect=0):
        shop.save()
        monkeypatch.setattr(sys, "argv", ["laneway", *map(str, arguments)])
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as end:
            main()
        assert expect in (None, end.value.code or 0), f"{out.getvalue()}{err.getvalue()}"
        return Done(out.getvalue(), err.getvalue())

    return run
