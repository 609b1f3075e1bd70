import subprocess
import sys

ASK = """
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from laneway.schemas.config import Config
from laneway.runtime.errors import LanewayError
from laneway.runtime.kafka import Topic
from laneway.streams.topics.offsets import Offsets

config = Config({"name": "shop", "kafka": {"bootstrap.servers": sys.argv[1]}})

def ask(number):
    offsets = Offsets(config)
    while True:
        with suppress(LanewayError):
            return offsets.committed(f"target{number}", Topic("id", 1))

print(list(ThreadPoolExecutor(20).map(ask, range(20))) == [{}] * 20)
"""


def test_offsets_can_be_read_while_a_broker_becomes_their_coordinator(own_stack):
    """A new broker is named as the coordinator a moment before it is one, like any that takes over."""
    address = own_stack("kafka").env()["KAFKA_BOOTSTRAP_SERVERS"]
    done = subprocess.run([sys.executable, "-c", ASK, address], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
