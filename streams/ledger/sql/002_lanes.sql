-- What happens to lanes, whoever asks. The caller holds the owners' rows.

-- Bring lanes in line with their events: drop the empty ones, write the dead letter of a head that has been
-- given up, and work out when each is next due.
CREATE FUNCTION @schema@.lanes_refresh(lane_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = @schema@, pg_temp AS $$
BEGIN
    DELETE FROM lanes WHERE id = ANY (lane_ids) AND lanes.held = 0;

    WITH head AS MATERIALIZED (
        SELECT l.target_id, l.partition, l.link_key, l.token, t.heal, h.*
        FROM lanes l
        JOIN targets t ON t.id = l.target_id
        CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) h
        WHERE l.id = ANY (lane_ids)
    ), afresh AS (
        -- It may have failed only because it was tried ahead of its turn.
        UPDATE held h SET attempts = 0, due_at = '-infinity', healing = false
        FROM head WHERE head.healing AND (h.lane_id, h.id) = (head.lane_id, head.id)
    ), letter AS (
        INSERT INTO dead_letters (target_id, partition, lane_id, held_id, link_key, token, event, type, tenant,
                                  subject, version, kafka_offset, key, value, headers, attempts, error_code, error)
        SELECT target_id, partition, lane_id, id, link_key, token, event, type, tenant,
               subject, version, kafka_offset, key, value, headers, attempts, error_code, error
        FROM head WHERE due_at IS NULL AND dead_letter_id IS NULL AND NOT healing ORDER BY id
        RETURNING id, lane_id, held_id
    ), opened AS (
        UPDATE held h SET dead_letter_id = letter.id
        FROM letter WHERE (h.lane_id, h.id) = (letter.lane_id, letter.held_id)
    ), soonest AS MATERIALIZED (
        SELECT head.lane_id, CASE WHEN head.healing OR head.attempts = 0 THEN '-infinity' ELSE least(
            head.due_at,
            (SELECT min(h.due_at) FROM held h
             WHERE head.heal AND h.lane_id = head.lane_id AND h.record = head.record AND h.version > head.version)
        ) END AS due_at
        FROM head
    )
    UPDATE lanes l SET due_at = CASE WHEN s.due_at = '-infinity' THEN now() ELSE s.due_at END
    FROM soonest s WHERE l.id = s.lane_id AND (l.due_at IS NOT NULL OR s.due_at IS NOT NULL);
END $$;

-- Remove finished events. One that is still a dead letter here has been overtaken by a later version.
CREATE FUNCTION @schema@.lanes_release(lane_ids bigint[], held_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = @schema@, pg_temp AS $$
BEGIN
    WITH gone AS (
        DELETE FROM held h USING unnest(lane_ids, held_ids) f (lane_id, id)
        WHERE (h.lane_id, h.id) = (f.lane_id, f.id)
        RETURNING h.lane_id, h.dead_letter_id
    ), closed AS (
        UPDATE dead_letters d SET status = 'healed', resolved_at = now()
        FROM gone WHERE d.id = gone.dead_letter_id AND d.status || '' = 'dead'  -- by its id, not by status
    ), shrunk AS (
        UPDATE lanes l SET held = l.held - g.count
        FROM (SELECT lane_id, count(*) FROM gone GROUP BY 1) g WHERE l.id = g.lane_id
        RETURNING l.target_id, l.partition, g.count
    )
    UPDATE owners o SET held = o.held - s.sum
    FROM (SELECT target_id, partition, sum(count) FROM shrunk GROUP BY 1, 2) s
    WHERE (o.target_id, o.partition) = (s.target_id, s.partition);
END $$;

-- Requeue or discard those of the dead letters that are still open. Returns how many were.
CREATE FUNCTION @schema@.dead_letters_resolve(ids bigint[], outcome text, actor text) RETURNS bigint
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    lane_ids bigint[];
    held_ids bigint[];
BEGIN
    IF outcome NOT IN ('requeued', 'discarded') THEN
        RAISE EXCEPTION 'a dead letter is requeued or discarded, not %', outcome;
    END IF;
    PERFORM FROM owners
    WHERE (target_id, partition) IN (SELECT target_id, partition FROM dead_letters WHERE id = ANY (ids))
    ORDER BY target_id, partition FOR NO KEY UPDATE;

    WITH resolved AS (
        UPDATE dead_letters SET status = outcome, resolved_at = now(), resolved_by = actor
        WHERE id = ANY (ids) AND resolved_at IS NULL
        RETURNING lane_id, held_id
    )
    SELECT array_agg(lane_id), array_agg(held_id) INTO lane_ids, held_ids FROM resolved;

    IF outcome = 'discarded' THEN
        PERFORM lanes_release(lane_ids, held_ids);
    ELSE
        UPDATE held SET attempts = 0, due_at = '-infinity', healing = false, dead_letter_id = NULL
        WHERE lane_id = ANY (lane_ids) AND attempts > 0;
    END IF;
    PERFORM lanes_refresh(lane_ids);
    RETURN coalesce(cardinality(lane_ids), 0);
END $$;
