"""The operation for a Django migration."""

import os
from typing import Any

from django.db.migrations.operations.base import Operation  # type: ignore[import-untyped]

from .script import script


class InstallLaneway(Operation):  # type: ignore[misc]
    """Lets the database `using` publish. `config` is by default LANEWAY_CONFIG, or else laneway.toml."""

    def __init__(self, config: str | os.PathLike[str] | None = None, *, using: str = "default") -> None:
        self.config, self.using = config, using

    def describe(self) -> str:
        return "Install Laneway's outbox"

    def state_forwards(self, app_label: str, state: Any) -> None:
        """No model changes."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection = schema_editor.connection
        if connection.alias == self.using and connection.vendor == "postgresql":
            schema_editor.execute(script(self.config), params=None)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        """The outbox stays, since it may hold events that have not left."""
