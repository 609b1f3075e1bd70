-- What happened to a record, beside its new state. `changes.sql` says what each column holds.

ALTER TYPE @schema@.change ADD ATTRIBUTE change text, ADD ATTRIBUTE changed text, ADD ATTRIBUTE old_values text;

-- The connector will ask for columns that the rows behind its slot lack, so Debezium starts afresh.
UPDATE @schema@.relay SET topic_id = NULL;

-- The rest stops writers until the commit, and takes its locks in their order. Each of these has a letter in `extras`.
ALTER TABLE @schema@.outbox ADD COLUMN change text, ADD COLUMN changed text, ADD COLUMN old_values text;

-- A row that has one is no signal. It gives the relay the trace of its transaction's later changes, or '' for none.
ALTER TABLE @schema@.signals ADD COLUMN traceparent text;

-- The tables of which the last `init` under `[capture]` kept something back, so that a rename does not let it out.
CREATE TABLE @schema@.withheld (
    relation regclass PRIMARY KEY,
    name text NOT NULL,  -- as it was then
    columns text[]       -- null for the whole table
);
