-- The Postgres image runs this once with psql, connected to the database "app".
\i /seed/app.sql
CREATE DATABASE reporting;
\connect reporting
\i /seed/reporting.sql
