-- Who claimed each partition, and who parked lanes in it. Both hold the partition's row, so `n` is their order.
CREATE TABLE turns (n bigserial PRIMARY KEY, target_id integer, partition integer, worker text, claimed boolean);
CREATE FUNCTION note_turn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.turns (target_id, partition, worker, claimed)
    VALUES (NEW.target_id, NEW.partition, current_setting('application_name'), TG_TABLE_NAME = 'owners');
    RETURN NEW;
END $$;
CREATE TRIGGER note_turn AFTER INSERT OR UPDATE OF epoch ON laneway.owners FOR EACH ROW EXECUTE FUNCTION note_turn();
-- BEFORE, so that it also fires for a lane that is parked already.
-- A job parks lanes without being their owner.
CREATE TRIGGER note_turn BEFORE INSERT ON laneway.lanes
    FOR EACH ROW WHEN (current_query() NOT LIKE '%hand_over(%') EXECUTE FUNCTION note_turn();

-- Each time that an event entered the ledger: as a backfill's copy, or from the topic.
CREATE TABLE holds (target_id integer, record bigint, version bigint, copied boolean, token bigint);
CREATE FUNCTION note_hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.holds
    SELECT target_id, (NEW.subject::json ->> 'id')::bigint, NEW.version, current_query() LIKE '%hand_over(%',
        substring(encode(NEW.value, 'escape') FROM '"token": ?(\d+)')::bigint
    FROM laneway.lanes WHERE id = NEW.lane_id;
    RETURN NULL;
END $$;
CREATE TRIGGER note_hold AFTER INSERT ON laneway.held FOR EACH ROW EXECUTE FUNCTION note_hold();

-- The WAL relay's answers, which it keeps for only an hour.
CREATE TABLE answers (id bigint, versions int8range, last bigint);
CREATE INDEX ON answers USING spgist (versions);
CREATE FUNCTION note_answer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.answers VALUES (NEW.id, int8range(NEW.version, NEW.version + NEW.count), NEW.last);
    RETURN NULL;
END $$;
CREATE TRIGGER note_answer AFTER UPDATE OF version ON laneway.signals FOR EACH ROW EXECUTE FUNCTION note_answer();
