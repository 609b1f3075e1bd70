-- Documents whose last event had no payload. `laneway init` marks them again, as it may have brought the cure.
CREATE TABLE @schema@.unsent (
    record text PRIMARY KEY,  -- a digest
    type text NOT NULL,
    key jsonb NOT NULL,
    tenant text,
    lane text NOT NULL
);
