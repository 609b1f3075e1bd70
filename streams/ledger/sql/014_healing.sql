-- Whether a later version may be tried in a failed event's place. One that only waits for a lock, or for other
-- writers of its record, has nothing to correct, and so lets nothing go ahead of its lane.
CREATE FUNCTION @schema@.needs_healing(error_code text, due_at timestamptz) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN due_at IS NULL OR coalesce(error_code, '') NOT IN ('locked', 'conflict');

-- Bring lanes in line with their events, of which each has gained `changes` (a lane may be listed often):
-- drop the empty ones, write the dead letter of a head that has been given up, and say when each is due.
CREATE OR REPLACE FUNCTION @schema@.lanes_refresh(lane_ids bigint[], changes integer[]) RETURNS void
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    change record;
    head record;
    lane lanes;
    due timestamptz;
    letter bigint;
    target_ids integer[];
    partitions integer[];
    growth integer[];
BEGIN
    FOR change IN SELECT id, coalesce(sum(n), 0) AS n FROM unnest(lane_ids, changes) c (id, n) GROUP BY 1 ORDER BY 1 LOOP
        SELECT h.id, h.record, h.version, h.attempts, h.due_at, h.healing, h.dead_letter_id,
               h.error_code IS DISTINCT FROM 'uncertain' AS certain, needs_healing(h.error_code, h.due_at) AS flawed
        INTO head
        FROM held h WHERE h.lane_id = change.id ORDER BY h.id LIMIT 1;
        IF NOT FOUND THEN
            DELETE FROM lanes WHERE id = change.id RETURNING * INTO lane;
        ELSE
            -- An event that may have taken effect waits for an operator: it is neither repeated nor healed.
            IF head.healing AND head.certain THEN  -- It may have failed only because it was tried ahead of its turn.
                UPDATE held SET attempts = 0, due_at = '-infinity', healing = false
                WHERE (lane_id, id) = (change.id, head.id);
                head.due_at := '-infinity';
            END IF;
            due := head.due_at;
            IF due IS DISTINCT FROM '-infinity' AND head.certain AND head.flawed THEN
                due := least(due, (
                    SELECT h.due_at FROM held h
                    WHERE h.record = head.record AND h.lane_id + 0 = change.id AND h.version + 0 > head.version
                      AND (SELECT t.heal FROM targets t WHERE t.id = (SELECT target_id FROM lanes WHERE id = change.id))
                    ORDER BY h.due_at LIMIT 1));
            END IF;
            -- A lane that is due already keeps its place in the queue.
            UPDATE lanes l
            SET held = l.held + change.n, due_at = CASE WHEN due = '-infinity' THEN least(l.due_at, now()) ELSE due END
            WHERE id = change.id RETURNING * INTO lane;

            IF head.due_at IS NULL AND head.dead_letter_id IS NULL THEN
                INSERT INTO dead_letters (
                    target_id, partition, link_key, token, lane_id, held_id, event, type, tenant,
                    subject, version, kafka_offset, key, value, headers, attempts, error_code, error)
                SELECT lane.target_id, lane.partition, lane.link_key, lane.token, lane_id, id, event, type, tenant,
                       subject, version, kafka_offset, key, value, headers, attempts, error_code, error
                FROM held WHERE (lane_id, id) = (change.id, head.id) RETURNING id INTO letter;
                UPDATE held SET dead_letter_id = letter WHERE (lane_id, id) = (change.id, head.id);
            END IF;
        END IF;
        IF change.n <> 0 THEN
            target_ids := target_ids || lane.target_id;
            partitions := partitions || lane.partition;
            growth := growth || change.n::integer;
        END IF;
    END LOOP;

    UPDATE owners o SET held = o.held + g.n, writes = o.writes + (g.n > 0)::integer
    FROM (SELECT t, p, sum(n) AS n FROM unnest(target_ids, partitions, growth) u (t, p, n) GROUP BY 1, 2) g
    WHERE (o.target_id, o.partition) = (g.t, g.p);
END $$;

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
        SELECT h.id, h.record, h.version, h.attempts, h.due_at, h.error_code INTO head
        FROM held h WHERE h.lane_id = lane ORDER BY h.id LIMIT 1;
        healer := NULL;
        IF heals AND head.attempts > 0 AND needs_healing(head.error_code, head.due_at) THEN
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
