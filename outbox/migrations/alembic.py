"""The call for an Alembic revision."""

import os

from alembic import op

from .script import script


def install_laneway(config: str | os.PathLike[str] | None = None) -> None:
    """Lets the database publish. `config` is by default LANEWAY_CONFIG, or else laneway.toml."""
    context = op.get_context()
    if context.dialect.name != "postgresql":
        return
    # Not `op.execute`, which would take the colons and percent signs for parameters.
    if context.as_sql:
        context.impl.static_output(f"{script(config)};")
    else:
        op.get_bind().exec_driver_sql(script(config), execution_options={"no_parameters": True})
