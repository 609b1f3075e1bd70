"""An application to be killed: `python -m tests.outbox.spool.till ACKNOWLEDGEMENTS WRITES`.

It notes each acknowledgement, and after a restart goes on from the last one, so it repeats the writes whose
answer it never saw.
"""

import os
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from laneway.outbox import Spool

WRITERS = 64
#: A multiple of WRITERS, so that each lane has one writer and its ids rise.
LANES = 4 * WRITERS
#: Its size divides a page, so that a kill cannot tear one.
NOTE = struct.Struct("<qq")


def acknowledged(path):
    """Each number and its version."""
    return dict(NOTE.iter_unpack(Path(path).read_bytes()))


def main(path, writes):
    done, notes = acknowledged(path), os.open(path, os.O_WRONLY | os.O_APPEND)

    def write(first):
        for n in range(first, writes, WRITERS):
            if n not in done:
                sale = {"id": n, "customer_id": n % LANES, "status": "paid", "total": n}
                os.write(notes, NOTE.pack(n, spool.publish("sale", sale, id=f"receipt-{n}")))

    with Spool() as spool, ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(write, range(WRITERS)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
