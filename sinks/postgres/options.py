"""The options of a Postgres target."""

from pydantic import Field

from ...schemas.config.settings import Dsn, Schema, Settings, Text, default
from ...schemas.config.units import Duration
from ..managing import MANAGE


class PostgresOptions(Settings):
    dsn: Dsn = Field(description="The database that holds the table.")
    table: Text = Field(description="The table, as it is written in SQL. `{type}` gives each type its own.")
    manage: bool = Field(False, description=MANAGE)
    tenant_column: Text | None = Field(None, description="The column that receives the event's tenant.")
    fence_schema: Schema = Field("laneway", description="Where the sink keeps its fences.")
    max_wait: Duration = default("1h", "How long an event waits for another row to come, go or change.")
