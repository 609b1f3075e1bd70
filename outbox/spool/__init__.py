"""The edge spool: store and forward on SQLite, for a node that has no Postgres and is often offline."""
