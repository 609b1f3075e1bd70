-- A dead letter is also the outbox of the notice that it has ended.

-- Set while that notice is owed; ahead while someone is sending it.
ALTER TABLE @schema@.dead_letters ADD COLUMN notice_at timestamptz;
CREATE INDEX ON @schema@.dead_letters (id) WHERE notice_at IS NOT NULL;
