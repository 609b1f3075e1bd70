-- A copy is one type in one target. These tables name the target, as it has doubts before it first runs.
CREATE TABLE @schema@.copies (
    deployment text NOT NULL,
    target text NOT NULL,
    type text NOT NULL,  -- in lower case
    -- What its doubts account for: the token of each cause of evidence, and facts about its topic and its
    -- destination. Null until it has been found out whether the topic has all of its records.
    seen jsonb,
    -- Of the source's departures, those up to `cleared` have left nothing in it. An operator has kept the rows
    -- of those up to `decided`, and every orphan whose version is below `kept_below`: `kept` records, if counted.
    cleared bigint NOT NULL DEFAULT 0,
    decided bigint NOT NULL DEFAULT 0,
    kept_below bigint NOT NULL DEFAULT 0,
    kept bigint DEFAULT 0,
    PRIMARY KEY (deployment, target, type)
);

-- A doubt has a row exactly while it is open.
CREATE TABLE @schema@.doubts (
    deployment text NOT NULL,
    target text NOT NULL,
    type text NOT NULL,
    cause text NOT NULL,
    detail text NOT NULL,
    needs text,  -- what an operator must do, once that is known
    weak boolean NOT NULL,
    lasting boolean NOT NULL,
    facts jsonb NOT NULL,
    -- The jobs that began after its last evidence. Only one of them can end it.
    jobs uuid[] NOT NULL DEFAULT '{}',
    repair text,  -- the id of the job that was started for it
    opened_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (deployment, target, type, cause),
    FOREIGN KEY (deployment, target, type) REFERENCES @schema@.copies ON DELETE CASCADE ON UPDATE CASCADE
);

-- A few records that a backend has acknowledged, from each worker and from the last job.
CREATE TABLE @schema@.marks (
    deployment text NOT NULL,
    target text NOT NULL,
    writer text NOT NULL,
    marks jsonb NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (deployment, target, writer)
) WITH (fillfactor = 30);

CREATE TABLE @schema@.backends (
    deployment text NOT NULL,
    target text NOT NULL,
    marks_since double precision NOT NULL DEFAULT 0,  -- in seconds since 1970; a doubt accounts for earlier marks
    -- A process that cannot open the backend asks its workers to look for the marks.
    asked_at double precision NOT NULL DEFAULT 0,
    checked_at double precision NOT NULL DEFAULT 0,
    PRIMARY KEY (deployment, target)
);

-- A target that ran before there were doubts is not new.
ALTER TABLE @schema@.targets ADD COLUMN inherited boolean NOT NULL DEFAULT true;
ALTER TABLE @schema@.targets ALTER inherited SET DEFAULT false;

-- The rest of an effect's history. See origins/past.py.
ALTER TABLE @schema@.effect_targets ADD COLUMN first_outbox bigint[];

-- Records whose events below a version must reach no target again, for as long as the topic can return one.
CREATE TABLE @schema@.erasures (
    deployment text NOT NULL,
    record uuid NOT NULL,
    token bigint NOT NULL,  -- for a worker's filter
    version bigint NOT NULL,
    erased_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (deployment, record)
);
CREATE INDEX ON @schema@.erasures (erased_at);

-- How much of the topic <name>.erasures the table above accounts for. A restore takes both back alike.
CREATE TABLE @schema@.erasure_log (
    deployment text PRIMARY KEY,
    topic_id text NOT NULL,
    next_offset bigint NOT NULL
);

-- The digests that a record had while its key's column had another type.
ALTER TYPE @schema@.effect_step ADD ATTRIBUTE twins uuid[];

-- Whether a later version may be tried in its place. The lane rules say so with each failure.
ALTER TABLE @schema@.held ADD COLUMN healable boolean NOT NULL DEFAULT true;

DROP FUNCTION IF EXISTS @schema@.effect_finish, @schema@.owner_watch, @schema@.dead_letters_name_doubt CASCADE;
