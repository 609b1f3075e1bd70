-- Remove what the ledger holds of a record's versions below `below`, in every target of a deployment.
-- An event whose call may have taken effect stays: only `resolve` ends that, and it needs the event.
CREATE OR REPLACE FUNCTION @schema@.erase_record(
    deployment_name text, wanted uuid, its_type text, its_tenant text, its_subject text, below bigint,
    actor text, dry_run boolean
) RETURNS TABLE (target text, events bigint, letters bigint, stored bigint, in_doubt bigint)
LANGUAGE plpgsql SET search_path = @schema@, pg_temp AS $$
DECLARE
    t record;
    open_call bigint;
    lane_ids bigint[];
    held_ids bigint[];
    letter_ids bigint[];
    newest bigint;
BEGIN
    FOR t IN SELECT id, name FROM targets WHERE deployment = deployment_name ORDER BY id LOOP
        target := t.name;
        -- Before any lock, as it has no index. One that is written later belongs to a held event.
        letter_ids := array(
            SELECT id FROM dead_letters d
            WHERE d.target_id = t.id AND d.subject = its_subject AND lower(d.type COLLATE "C") = its_type
              AND d.tenant IS NOT DISTINCT FROM its_tenant AND d.version < below AND d.error_code <> 'erased');
        IF NOT dry_run THEN
            PERFORM FROM owners WHERE target_id = t.id ORDER BY partition FOR NO KEY UPDATE;
        END IF;
        open_call := (SELECT open_version FROM links WHERE (record, target_id) = (wanted, t.id));
        SELECT array_agg(h.lane_id) FILTER (WHERE goes), array_agg(h.id) FILTER (WHERE goes),
            max(h.version), count(*) FILTER (WHERE goes), count(*) FILTER (WHERE NOT goes),
            letter_ids || array_agg(h.dead_letter_id)
        INTO lane_ids, held_ids, newest, events, in_doubt, letter_ids
        FROM held h JOIN lanes l ON l.id = h.lane_id, LATERAL (SELECT h.version IS DISTINCT FROM open_call) g (goes)
        WHERE h.record = wanted AND l.target_id + 0 = t.id AND h.version + 0 < below;
        letter_ids := array(
            SELECT id FROM dead_letters d WHERE id = ANY (letter_ids) AND d.version IS DISTINCT FROM open_call);
        letters := cardinality(letter_ids);
        stored := (SELECT count(*) FROM results r WHERE r.record = wanted AND r.target_id + 0 = t.id AND r.result <> '{}')
            + (SELECT count(*) FROM links k WHERE (k.record, k.target_id) = (wanted, t.id) AND k.result <> '{}');
        RETURN NEXT;
        CONTINUE WHEN dry_run;

        -- The error goes too, as backends quote values.
        UPDATE dead_letters
        SET value = NULL, headers = '\x90', error_code = 'erased', error = 'the record was erased', publish_at = NULL,
            status = CASE status WHEN 'dead' THEN 'discarded' ELSE status END,
            resolved_by = CASE status WHEN 'dead' THEN actor ELSE resolved_by END,
            resolved_at = coalesce(resolved_at, now())
        WHERE id = ANY (letter_ids);
        IF events > 0 THEN
            PERFORM lanes_release(lane_ids, held_ids, NULL);
            DELETE FROM waits w WHERE w.record = wanted AND w.target_id = t.id AND w.version < below;
            -- An owner may have fetched one of them already. A call that failed then would have no dead letter.
            INSERT INTO links AS k (target_id, record, type, tenant, subject, sent)
            SELECT target_id, wanted, its_type, coalesce(its_tenant, ''), its_subject, newest + 1
            FROM effect_targets WHERE target_id = t.id AND open_call IS NULL
            ON CONFLICT (record, target_id) DO UPDATE SET sent = greatest(k.sent, excluded.sent);
        END IF;
        DELETE FROM results r
        WHERE r.record = wanted AND r.target_id + 0 = t.id AND r.version < below AND r.route = 'write_back';
        UPDATE results r SET result = '{}', error = NULL
        WHERE r.record = wanted AND r.target_id + 0 = t.id AND r.version <= below;
        UPDATE links k SET result = NULL WHERE (k.record, k.target_id) = (wanted, t.id) AND k.version <= below;
    END LOOP;
END $$;
