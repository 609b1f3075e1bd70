ALTER TABLE @schema@.owners
    ADD COLUMN watch_until timestamptz NOT NULL DEFAULT '-infinity',
    ADD COLUMN watching boolean NOT NULL DEFAULT false,  -- the owner has been told
    ADD COLUMN alone_at timestamptz NOT NULL DEFAULT '-infinity';  -- from when no former owner begins a write

-- What a job's unfinished step has handed over, so that repeating the step sends nothing twice.
CREATE TABLE @schema@.handed (
    job uuid NOT NULL,
    record uuid NOT NULL,
    handed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (job, record)
);
