"""PGSync's first pass, and then its WAL mode. It stops itself once it is set up, until the clock starts.

Each setting that is not a default favours it.
"""

import json
import os
import signal
import sys
from importlib import import_module
from urllib.parse import urlsplit

job = json.loads(sys.argv[1])
os.environ.update(
    PG_URL=job["dsn"],
    PG_WORK_MEM="64MB",
    REDIS_URL=job["redis"],
    CHECKPOINT_PATH=job["state"],
    OPENSEARCH="true",
    ELASTICSEARCH_URL=job["url"],
    ELASTICSEARCH_HTTP_COMPRESS="false",
    ELASTICSEARCH_TIMEOUT="120",
    # Smaller requests than its default, so that it reads while its threads write.
    ELASTICSEARCH_CHUNK_SIZE="1000",
    GENERAL_LOGGING_LEVEL="WARNING",
    no_proxy=urlsplit(job["url"]).hostname,
)
schema = {"database": urlsplit(job["dsn"]).path[1:], "index": job["index"], "nodes": job["nodes"]}
sync = import_module("pgsync.sync").Sync(schema, bootstrap=True, wal=True)  # It reads its settings at import.
os.kill(os.getpid(), signal.SIGSTOP)
sync.pull()
sync.wal_consumer()
