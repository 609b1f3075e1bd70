-- What a target of a foreign topic keeps, besides its parked records.

-- Where history ends for an effect with start = "now": such a topic has no version that stands for "now".
ALTER TABLE @schema@.effect_targets ADD COLUMN first_topic text, ADD COLUMN first_offsets bigint[];

-- The large values of a Debezium row, from one position in its partition on.
CREATE TABLE @schema@.large_values (
    target_id integer NOT NULL REFERENCES @schema@.targets ON DELETE CASCADE,
    lane uuid NOT NULL,
    position bigint NOT NULL,  -- 0 for values on their way to a row's new key
    content bytea,             -- a JSON object; null once the row is small, deleted or unknown
    partition integer NOT NULL,
    -- Both are set once it is needed only to read records again, which lie before that offset.
    drop_at timestamptz,
    needed_until bigint,
    PRIMARY KEY (target_id, lane, position)
);
CREATE INDEX ON @schema@.large_values (drop_at) WHERE drop_at IS NOT NULL;
