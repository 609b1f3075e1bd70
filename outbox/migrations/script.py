"""What a migration runs. It is one statement without parameters, so any driver takes it, and so does a file.

It sets up no capture: only `laneway init`, which lists what leaves, may begin that. So it needs none of the
application's tables, and can stand anywhere among its migrations.
"""

import json
from dataclasses import asdict, replace

from ...schemas.config.detached import Source, detached
from ..capture import registry
from ..capture.install import INSTALL_LOCK, MIGRATIONS
from ..queries import schema_of, statement


def script(source: Source = None) -> str:
    config = detached(source)
    schema = schema_of(config)
    files = [(int(file.name[:3]), file) for file in MIGRATIONS.files()]
    files += [(MIGRATIONS.latest, file) for file in MIGRATIONS.function_files()]
    texts = [(number, file.read_text("utf-8").replace("@schema@", schema)) for number, file in files]
    steps = [f"IF installed < {number} THEN EXECUTE {_quoted(text)}; END IF;" for number, text in texts]
    types = [
        asdict(replace(registry.configured(config, name), declared=registry.declared(config, name)))
        for name, settings in config.declared_types.items()
        if settings.table is None
    ]
    body = statement(config, "application").format(
        name=_quoted(config.postgres.schema_name),
        lock=INSTALL_LOCK,
        steps="\n".join(steps),
        latest=MIGRATIONS.latest,
        max_bytes=config.max_event_bytes,
        types=_quoted(json.dumps(types)),
    )
    return f"DO {_quoted(body)}"


def _quoted(text: str) -> str:
    """Between dollars, which leaves the text as it is under every setting of the session."""
    tag = "$laneway$"
    while tag[:-1] in text:
        tag = f"{tag[:-1]}_$"
    return f"{tag}{text}{tag}"
