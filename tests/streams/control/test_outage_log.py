import pickle
import socket
import subprocess
import sys

#: The agent's process, from the moment after it has found its topics.
PROGRAM = """
import asyncio
from laneway.runtime.child_main import main
from laneway.streams.control import agent

loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
main(lambda *given: loop.run_until_complete(agent.serve(*given, print)), "commands wait", "crashed")
"""


def test_an_outage_while_faust_starts_is_one_line_and_no_traceback(shop):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        shop.document["kafka"] = {"bootstrap.servers": f"127.0.0.1:{deaf.getsockname()[1]}"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) as child:
            child.stdin.write(pickle.dumps(shop.config))
            child.stdin.flush()
            said = child.stdout.read().decode().strip()
    assert child.returncode == 1
    assert "commands wait" in said
    assert "Unable to bootstrap" in said
    assert len(said.splitlines()) == 1, said


def test_a_stop_before_faust_has_its_client_is_silent(shop):
    program = """
import asyncio, pickle, sys
from laneway.streams.control import agent

async def main():
    await agent._make_app(pickle.load(sys.stdin.buffer)).consumer.force_commit()

asyncio.run(main())
"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(shop.config), capture_output=True
    )
    assert (done.returncode, done.stderr.decode()) == (0, "")
