-- A job hands events to a lane's owner by parking them. The owner's filter cannot know of such a lane, so the
-- job first asks it to watch: to offer every event to the ledger. When the watch ends it builds a new filter.

-- A former owner does not watch. It learns of its heir at its next report: within REPORT_INTERVAL of the last.
CREATE OR REPLACE FUNCTION @schema@.owners_note_heir() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.alone_at := greatest(OLD.alone_at, OLD.seen_at + interval '5 seconds');
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER note_heir BEFORE UPDATE OF epoch ON @schema@.owners
FOR EACH ROW WHEN (OLD.state <> 'stopped') EXECUTE FUNCTION @schema@.owners_note_heir();

-- Put events at the end of their lanes, all or none. Returns null, or why not: 'unwatched', 'full' or 'late'.
-- With `once`, a record that this job has handed over before is left out.
CREATE OR REPLACE FUNCTION @schema@.hand_over(target integer, events json, most_held bigint, once uuid, deadline timestamptz)
RETURNS text LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    unparked integer[];
BEGIN
    PERFORM FROM owners WHERE target_id = target ORDER BY partition FOR NO KEY UPDATE;
    SELECT array_agg(DISTINCT e.partition) INTO unparked FROM json_to_recordset(events) e (partition integer, lane uuid)
    WHERE (SELECT l.id FROM lanes l
           WHERE l.digest = e.lane AND l.target_id + 0 = target AND l.partition + 0 = e.partition) IS NULL;
    IF unparked IS NOT NULL THEN
        UPDATE owners SET watch_until = now() + interval '15 seconds' WHERE target_id = target;
        IF NOT unparked <@ array(
            SELECT partition FROM owners WHERE target_id = target AND watching AND alone_at <= now()
        ) THEN
            RETURN 'unwatched';
        END IF;
    END IF;
    IF json_array_length(events) + (SELECT sum(held) FROM owners WHERE target_id = target) > most_held THEN
        RETURN 'full';
    ELSIF clock_timestamp() > deadline THEN
        RETURN 'late';
    END IF;
    IF once IS NOT NULL THEN
        WITH offered AS MATERIALIZED (
            SELECT e.value, (e.value ->> 'record')::uuid AS record, e.ordinality
            FROM json_array_elements(events) WITH ORDINALITY e
        ), noted AS (
            INSERT INTO handed (job, record) SELECT once, record FROM offered WHERE record IS NOT NULL
            ON CONFLICT DO NOTHING RETURNING record
        )
        SELECT coalesce(json_agg(value ORDER BY ordinality), '[]') INTO events
        FROM offered WHERE record IS NULL OR record IN (TABLE noted);
    END IF;
    PERFORM owner_hold(target, '[]', events, true);
    RETURN NULL;
END $$;
