-- A dead letter is also the outbox of the notice that it has ended.

-- Set while that notice is owed; ahead while someone is sending it.
ALTER TABLE @schema@.dead_letters ADD COLUMN notice_at timestamptz;
CREATE INDEX ON @schema@.dead_letters (id) WHERE notice_at IS NOT NULL;

-- A trigger, so that no way of ending a letter can forget it.
CREATE FUNCTION @schema@.dead_letters_owe_notice() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.notice_at := pg_catalog.now();
    RETURN NEW;
END $$;
CREATE TRIGGER owe_notice BEFORE UPDATE OF status ON @schema@.dead_letters
FOR EACH ROW WHEN (OLD.status = 'dead' AND NEW.status <> 'dead')
EXECUTE FUNCTION @schema@.dead_letters_owe_notice();
