CREATE TYPE @schema@.effect_step AS (
    n integer, kind text, record uuid, version bigint, token uuid, partition integer, deletes boolean,
    -- To begin
    epoch bigint, mark bigint, lane uuid, type text, tenant text, subject text, needs json,
    -- To finish
    remote_id text, result text, calls jsonb, complete boolean, operation text
);
