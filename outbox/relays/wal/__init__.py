"""The relay that reads captured tables and the outbox from one replication slot, in commit order.

    read a batch -> wait until it is visible -> make records -> send -> checkpoint -> confirm to the slot

`stamps.py` gives the versions. They depend only on the stream and on the checkpoint, so a replay gives the
same ones. Whatever else has a say in them comes through the stream too, as a row of `signals`.

The stream can have a commit that other sessions cannot see yet, as while it waits for a standby. Nothing is
sent or answered before they can. So whoever reads a table after a signal was answered sees each change that
has a lower version, which lets a backfill do without locks.
"""
