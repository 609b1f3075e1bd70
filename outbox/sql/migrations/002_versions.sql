CREATE SEQUENCE @schema@.versions AS bigint MAXVALUE 9007199254740991 CACHE 1;

-- Which server last drew a version. A sequence, because it must not roll back or depend on a snapshot;
-- unlogged, so that a crash or a promotion forgets it.
CREATE UNLOGGED SEQUENCE @schema@.last_server AS bigint MINVALUE -9223372036854775808;

-- Always empty. A key that was inserted and deleted again blocks other inserts until its transaction
-- ends. Unlike an advisory lock it needs no shared memory, and unlike a row that stays it raises no
-- serialization failure. Lanes whose hashes collide merely wait for each other.
CREATE UNLOGGED TABLE @schema@.lane_locks (lane bigint PRIMARY KEY) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false
);
