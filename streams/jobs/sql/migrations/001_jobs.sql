-- Jobs live in the source database, so that a step's changes, its cursor and its receipt commit together.

CREATE TABLE @schema@.jobs (
    id text PRIMARY KEY,                       -- the caller's
    uid uuid NOT NULL UNIQUE,                  -- another job may get the id once this one is acknowledged
    format integer NOT NULL,
    kind text NOT NULL,
    -- JSON, as text so that the checksum is of these very bytes. Only `progress` changes.
    intent text NOT NULL,
    shape text NOT NULL,
    progress text NOT NULL,
    sequence bigint NOT NULL DEFAULT 0,        -- the steps taken
    checksum text NOT NULL,
    state text NOT NULL DEFAULT 'active' CHECK (state IN ('active', 'completed', 'restart_required', 'cancelled')),
    reason text,                               -- why it ended, or what it waits for
    paused boolean NOT NULL DEFAULT false,
    rate integer CHECK (rate > 0),
    actor text,
    started_at timestamptz NOT NULL DEFAULT now(),
    changed_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE @schema@.job_steps (
    job text NOT NULL REFERENCES @schema@.jobs ON DELETE CASCADE,
    sequence bigint NOT NULL,                  -- the one that the step expected
    key text NOT NULL,
    keys integer NOT NULL,
    receipt jsonb NOT NULL,
    taken_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (job, sequence),
    UNIQUE (job, key)
);

-- The ids of jobs that start by themselves, once. They outlast the jobs.
CREATE TABLE @schema@.jobs_begun (id text PRIMARY KEY);

CREATE TABLE @schema@.job_commands (
    id text PRIMARY KEY,
    content text NOT NULL,
    receipt jsonb,
    received_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON @schema@.job_commands (received_at);
