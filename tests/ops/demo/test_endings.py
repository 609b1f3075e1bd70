"""However the demo ends, it says so truthfully and leaves nothing behind."""

import os
import pty
import select
import signal
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import psycopg
import pytest

from laneway.ops.stack import Stack
from tests.support.deployment import query
from tests.support.launcher import LANEWAY
from tests.support.waiting import until

# The refund reaches the table only after the repair, so nothing is wrong until the last comparison.
SHORT_CHANGE = """
    CREATE FUNCTION short_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.total := NEW.total - 0.01;
        RETURN NEW;
    END $$;
    CREATE TRIGGER short_change BEFORE UPDATE ON order_view
        FOR EACH ROW WHEN (NEW.status = 'refunded') EXECUTE FUNCTION short_change();
"""


@contextmanager
def demo(home, output):
    command = [*LANEWAY, "demo", "--relay", "builtin", "--keep"]
    env = home.env | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    # A shell's background job ignores SIGINT, and its children inherit that.
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=home.path, env=env, stdout=output, stderr=output, text=True, preexec_fn=hear_ctrl_c
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_a_target_that_is_one_cent_off_fails_the_demo(home):
    def tampered():
        assert process.poll() is None, process.communicate()
        for config in home.path.glob("*/laneway.toml"):
            with suppress(psycopg.errors.UndefinedTable):
                query(Stack(config.parent).env()["REPORTING_URL"], SHORT_CHANGE)
                return True
        return False

    with demo(home, subprocess.PIPE) as process:
        until(tampered, 240)
        output, errors = process.communicate()
    assert process.returncode == 1
    assert "cache equals the source" in output
    assert "reporting equals the source" not in output
    assert "error: reporting differs from the source (rows: 1):\n  order 1: " in errors
    assert "The end of the worker's log:\n  {" in errors
    assert "Traceback" not in errors
    home.assert_nothing_is_left()


def test_ctrl_c_ends_the_live_view_and_every_process(home):
    ours, theirs = pty.openpty()
    shown = bytearray()

    def read():
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return shown

    try:
        with demo(home, theirs) as process:
            until(lambda: b"3 orders" in read(), 240, lambda: shown[-2000:].decode(errors="replace"))
            process.send_signal(signal.SIGINT)
            until(lambda: read() and process.poll() is not None)
        read()
    finally:
        os.close(ours)
        os.close(theirs)
    assert process.returncode == 130
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")  # The cursor is back.
    assert b"Traceback" not in shown
    home.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("record", "message"), [(None, "There is no demo in"), ('{"format": 2}', "has format 2")]
)
def test_stop_erases_no_directory_that_it_does_not_know(tmp_path, record, message):
    (tmp_path / "notes.txt").write_text("mine")
    if record:
        (tmp_path / "laneway-demo.json").write_text(record)
    done = subprocess.run([*LANEWAY, "demo", "--stop", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stderr
    assert (tmp_path / "notes.txt").exists()
