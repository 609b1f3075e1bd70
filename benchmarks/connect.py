"""One connector in a Kafka Connect worker of its own, so that its CPU and memory can be told apart."""

import json
from collections.abc import Mapping
from pathlib import Path

from benchmarks.worker import Job
from laneway.ops.stack import java, kafka
from laneway.ops.stack.service import FILES, HOST

BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter"
JSON = "org.apache.kafka.connect.json.JsonConverter"
STRINGS = "org.apache.kafka.connect.storage.StringConverter"
#: As connect-standalone.sh starts it, with room for large batches.
FLAGS = ("-Xms1g", "-Xmx2g", "-XX:+UseG1GC", "-XX:MaxInlineLevel=15")


def standalone(job: Job, plugin: Path, properties: Mapping[str, object]) -> list[str | Path]:
    folder = job.site.directory
    (folder / "plugins").mkdir()
    (folder / "plugins" / "plugin").symlink_to(plugin)
    worker = {
        "bootstrap.servers": job.settings["brokers"],
        "listeners": f"http://{HOST}:0",
        "plugin.path": folder / "plugins",
        "plugin.discovery": "service_load",
        "key.converter": STRINGS,
        "value.converter": STRINGS,
        "offset.storage.file.filename": folder / "offsets",
        "offset.flush.interval.ms": 100,  # As often as Laneway commits. The clock waits for it.
    }
    files = folder / "worker.properties", folder / "connector.json"
    files[0].write_text("".join(f"{key}={value}\n" for key, value in worker.items()))
    files[1].write_text(json.dumps({"name": job.site.name} | {k: str(v) for k, v in properties.items()}))
    logging = f"-Dlog4j2.configurationFile={FILES / 'log4j2.properties'}"
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    return [java.home() / "bin/java", *FLAGS, logging, "-cp", kafka.classpath() / "*", main, *files]
