-- What can be tried now. For each due lane that is the front of the lane, or else one later version of the
-- failed record: the oldest that has not been tried. So when a failure that was healed is redelivered and fails
-- again, the same version heals it again, and no later one goes ahead of its turn.
CREATE OR REPLACE FUNCTION @schema@.owner_due(target integer, claims json, max_events integer, max_bytes bigint)
RETURNS TABLE (
    lane bigint, held_id bigint, head_id bigint, tries integer,
    key bytea, value bytea, headers bytea, partition integer, kafka_offset bigint
) LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    owned integer[] := owner_enter(target, claims);
    heals boolean := (SELECT heal FROM targets WHERE id = target);
    due bigint[] := array(
        SELECT l.id FROM lanes l WHERE l.target_id = target AND l.partition + 0 = ANY (owned) AND l.due_at <= now()
        ORDER BY l.due_at LIMIT max_events);
    -- Several events of each lane, since every lane costs a write of its own when it is settled.
    depth integer := greatest(8, max_events / greatest(cardinality(due), 1));
    head record;
    healer bigint;
BEGIN
    FOREACH lane IN ARRAY due LOOP
        partition := (SELECT l.partition FROM lanes l WHERE l.id = lane);
        SELECT h.id, h.record, h.version, h.attempts, h.due_at INTO head
        FROM held h WHERE h.lane_id = lane ORDER BY h.id LIMIT 1;
        healer := NULL;
        IF heals AND head.attempts > 0 THEN
            SELECT h.id INTO healer FROM held h
            WHERE h.record = head.record AND h.lane_id + 0 = lane AND h.version + 0 > head.version
              AND h.due_at <= least(now(), head.due_at)
            ORDER BY h.due_at, h.id LIMIT 1;
        END IF;
        head_id := CASE WHEN healer IS NOT NULL THEN head.id END;
        FOR held_id, tries, key, value, headers, kafka_offset IN
            SELECT h.id, CASE WHEN h.healing AND healer IS NULL THEN 0 ELSE h.attempts END,
                   h.key, h.value, h.headers, h.kafka_offset
            FROM held h WHERE h.lane_id = lane AND h.id >= coalesce(healer, head.id)
            ORDER BY h.id LIMIT CASE WHEN head.attempts > 0 THEN 1 ELSE depth END
        LOOP
            RETURN NEXT;
            max_events := max_events - 1;
            max_bytes := max_bytes - coalesce(octet_length(value), 0);
            IF max_events <= 0 OR max_bytes <= 0 THEN
                RETURN;
            END IF;
        END LOOP;
    END LOOP;
END $$;
