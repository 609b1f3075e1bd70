-- Format 1 of a spool file. Times are microseconds since 1970.

CREATE TABLE spool (
    uid TEXT NOT NULL,
    deployment TEXT NOT NULL,
    last_version INTEGER NOT NULL,  -- Outlives the rows, so that versions rise after a purge too.
    urgent TEXT NOT NULL,           -- The patterns that gave every owed row its class, as JSON.
    generation INTEGER NOT NULL     -- Rises when a row behind a pull's cursor may have become due.
);

-- States below 4 are owed: 0 pending, 1 pending behind a 2 or 3 of its lane, 2 refused by Kafka, 3 damaged.
-- The others are settled: 4 forwarded, 5 reconciled, 6 rejected.
CREATE TABLE events (
    version INTEGER PRIMARY KEY CHECK (version BETWEEN 1 AND 9007199254740991),
    state INTEGER NOT NULL DEFAULT 0,
    settled INTEGER NOT NULL DEFAULT 0,  -- 0 while it is owed.
    urgent INTEGER NOT NULL,
    served INTEGER,                      -- The pull that last received it.
    reason TEXT,
    written INTEGER NOT NULL,
    id TEXT NOT NULL,
    link_key TEXT NOT NULL,
    correlation_id TEXT,
    parent_id TEXT,
    checksum INTEGER NOT NULL,           -- CRC-32 of `event`, xor the version's low 32 bits.
    event BLOB NOT NULL                  -- JSON, with everything that is sent but the version.
);
CREATE UNIQUE INDEX by_id ON events (id);
-- Draining and purging both take from one end of a range of this index.
CREATE INDEX by_state ON events (state, settled, urgent);
CREATE INDEX stopped_lanes ON events (link_key, state) WHERE state BETWEEN 1 AND 3;
CREATE INDEX by_correlation ON events (correlation_id) WHERE correlation_id IS NOT NULL;
CREATE INDEX by_parent ON events (parent_id) WHERE parent_id IS NOT NULL;

-- So that the backlog's figures cost the same at any size. A slot is state * 2 + urgent.
CREATE TABLE totals (slot INTEGER PRIMARY KEY, count INTEGER NOT NULL, bytes INTEGER NOT NULL);
WITH RECURSIVE slots (slot) AS (SELECT 0 UNION ALL SELECT slot + 1 FROM slots WHERE slot < 13)
INSERT INTO totals SELECT slot, 0, 0 FROM slots;

-- The writer adds its own rows, once for each group.
CREATE TRIGGER count_moved AFTER UPDATE OF state, urgent ON events BEGIN
    UPDATE totals SET count = count - 1, bytes = bytes - length(old.event) WHERE slot = old.state * 2 + old.urgent;
    UPDATE totals SET count = count + 1, bytes = bytes + length(old.event) WHERE slot = new.state * 2 + new.urgent;
END;
CREATE TRIGGER count_purged AFTER DELETE ON events BEGIN
    UPDATE totals SET count = count - 1, bytes = bytes - length(old.event) WHERE slot = old.state * 2 + old.urgent;
END;

CREATE TRIGGER release_lane AFTER UPDATE OF state ON events WHEN old.state IN (2, 3) BEGIN
    UPDATE events SET state = 0 WHERE link_key = old.link_key AND state BETWEEN 1 AND 3 AND state = 1;
END;
