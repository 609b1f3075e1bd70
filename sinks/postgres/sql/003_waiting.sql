-- The events that wait for a unique value which another row holds. See swaps.py.
CREATE TABLE @schema@.waiting (
    relation regclass NOT NULL,
    target   text COLLATE "C" NOT NULL,
    record   text COLLATE "C" NOT NULL,  -- its digest
    version  bigint NOT NULL,
    event    bytea NOT NULL,
    seen_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (relation, target, record)
);
