-- The large values of a Debezium row, which its updates leave out.

-- Each note is a `change`, a `partial` one that is to be completed, one that comes `again` from a parked
-- record, or a `move`. Noting the same records twice changes nothing.
CREATE OR REPLACE FUNCTION @schema@.large_values_note(target integer, notes json) RETURNS void
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    note record;
    last record;
    next_offset bigint;
    soon timestamptz := now() + interval '10 minutes';
BEGIN
    FOR note IN
        SELECT n.lane, n.position, n.partition, n.kafka_offset, decode(n.content, 'base64') AS content, n.kind
        FROM json_to_recordset(notes) n (
            lane uuid, position bigint, partition integer, kafka_offset bigint, content text, kind text)
    LOOP
        SELECT v.position, v.content IS NOT DISTINCT FROM note.content AS same INTO last
        FROM large_values v WHERE v.target_id = target AND v.lane = note.lane AND v.position <= note.position
        ORDER BY v.position DESC LIMIT 1;
        IF last.position = note.position THEN
            -- A record that is read again may know less than it did, and a delete knows nothing.
            IF note.kind <> 'partial' AND note.content IS NOT NULL AND NOT last.same THEN
                UPDATE large_values v SET content = note.content
                WHERE v.target_id = target AND v.lane = note.lane AND v.position = note.position;
            END IF;
        ELSIF note.kind = 'move' THEN
            INSERT INTO large_values
            VALUES (target, note.lane, 0, note.content, note.partition, now() + interval '7 days', note.kafka_offset)
            ON CONFLICT DO NOTHING;
        ELSIF note.kind = 'partial' OR (note.kind = 'change' AND NOT coalesce(last.same, note.content IS NULL)) THEN
            SELECT note.kafka_offset + v.position - note.position INTO next_offset
            FROM large_values v WHERE v.target_id = target AND v.lane = note.lane AND v.position > note.position
            ORDER BY v.position LIMIT 1;
            IF note.content IS NULL THEN
                next_offset := note.kafka_offset;
            END IF;
            INSERT INTO large_values
            VALUES (target, note.lane, note.position, note.content, note.partition,
                    CASE WHEN next_offset IS NOT NULL THEN soon END, next_offset)
            ON CONFLICT DO NOTHING;
            UPDATE large_values v SET drop_at = coalesce(v.drop_at, soon), needed_until = note.kafka_offset
            WHERE v.target_id = target AND v.lane = note.lane AND v.position = last.position;
        END IF;
    END LOOP;
END $$;

-- Drop a page of what no record needs, or of `everything`. A lane's entries go oldest first, or an old value
-- would come back into force.
CREATE OR REPLACE FUNCTION @schema@.large_values_prune(target integer, everything boolean, page integer) RETURNS bigint
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET jit = off AS $$
DECLARE
    dropped bigint;
BEGIN
    IF everything THEN
        DELETE FROM large_values
        WHERE ctid = ANY (array(SELECT ctid FROM large_values WHERE target_id = target LIMIT page));
    ELSE
        DELETE FROM large_values WHERE ctid = ANY (array(
            SELECT v.ctid FROM large_values v
            JOIN owners o ON (o.target_id, o.partition) = (target, v.partition)
            WHERE v.target_id + 0 = target AND v.drop_at < now() AND v.needed_until < o.next_offset
              AND NOT EXISTS (SELECT FROM lanes l WHERE l.digest = v.lane AND l.target_id + 0 = target OFFSET 0)
              AND NOT EXISTS (
                  SELECT FROM large_values e
                  WHERE e.target_id = target AND e.lane = v.lane AND e.position < v.position
                    AND (e.drop_at <= v.drop_at AND e.needed_until <= v.needed_until) IS NOT TRUE OFFSET 0)
            ORDER BY v.drop_at, v.position LIMIT page));
    END IF;
    GET DIAGNOSTICS dropped = ROW_COUNT;
    RETURN dropped;
END $$;
