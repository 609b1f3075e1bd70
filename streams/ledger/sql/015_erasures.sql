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
