-- A few of the records that a verification found. They have no values, only the names of fields.
CREATE TABLE @schema@.job_examples (
    job uuid NOT NULL REFERENCES @schema@.jobs (uid) ON DELETE CASCADE,
    problem text NOT NULL,
    record uuid NOT NULL,
    type text NOT NULL,
    tenant text,
    subject text NOT NULL,
    fields text[] NOT NULL,
    PRIMARY KEY (job, problem, record)
);

CREATE TABLE @schema@.reconciler (
    target text PRIMARY KEY,
    began_at timestamptz,  -- of the last round
    job text,
    counted boolean NOT NULL DEFAULT true,  -- the job has ended, and is in the totals
    totals jsonb NOT NULL DEFAULT '{}',
    last jsonb NOT NULL DEFAULT '{}',
    error text
);

-- The settings under which a target's records were written. `parts` has a digest for each setting.
CREATE TABLE @schema@.fingerprints (
    target text PRIMARY KEY,
    format integer NOT NULL,
    parts jsonb NOT NULL,
    mixed text[] NOT NULL DEFAULT '{}',  -- the settings with which a worker has run that differed
    started_for text  -- the fingerprint for which a backfill was last started unasked
);

-- Whole backfills that have run under one fingerprint so far.
CREATE TABLE @schema@.reprojections (
    job uuid PRIMARY KEY REFERENCES @schema@.jobs (uid) ON DELETE CASCADE,
    target text NOT NULL,
    parts jsonb NOT NULL
);
