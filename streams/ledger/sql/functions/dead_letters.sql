-- How dead letters end. One whose call may have taken effect is in doubt, and only `resolve` ends that.

-- The link whose checkpoint this dead letter's event has left open. All null if there is none.
CREATE OR REPLACE FUNCTION @schema@.doubted_link(target integer, lane bigint, held_id bigint) RETURNS @schema@.links
LANGUAGE plpgsql STABLE SET search_path = @schema@, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN (
        SELECT (SELECT l FROM links l WHERE (l.record, l.target_id) = (h.record, target) AND l.open_version = h.version)
        FROM held h WHERE (h.lane_id, h.id) = (lane, held_id));
END $$;

CREATE OR REPLACE FUNCTION @schema@.in_doubt(letter @schema@.dead_letters) RETURNS boolean LANGUAGE sql STABLE
RETURN letter.error_code IN ('uncertain', 'link_conflict')
    AND (@schema@.doubted_link(letter.target_id, letter.lane_id, letter.held_id)).record IS NOT NULL;

-- A trigger, so that no way of ending a letter can forget it.
CREATE OR REPLACE FUNCTION @schema@.dead_letters_owe_notice() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.notice_at := pg_catalog.now();
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER owe_notice BEFORE UPDATE OF status ON @schema@.dead_letters
FOR EACH ROW WHEN (OLD.status = 'dead' AND NEW.status <> 'dead')
EXECUTE FUNCTION @schema@.dead_letters_owe_notice();

-- Requeue or discard those of the dead letters that are still open. The caller holds the owners' rows.
CREATE OR REPLACE FUNCTION @schema@.dead_letters_close(ids bigint[], outcome text, actor text) RETURNS bigint
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    lane_ids bigint[];
    held_ids bigint[];
BEGIN
    IF outcome NOT IN ('requeued', 'discarded') THEN
        RAISE EXCEPTION 'a dead letter is requeued or discarded, not %', outcome;
    END IF;
    WITH resolved AS (
        UPDATE dead_letters SET status = outcome, resolved_at = now(), resolved_by = actor
        WHERE id = ANY (ids) AND resolved_at IS NULL
        RETURNING lane_id, held_id
    )
    SELECT array_agg(lane_id), array_agg(held_id) INTO lane_ids, held_ids FROM resolved;

    IF outcome = 'discarded' THEN
        PERFORM lanes_release(lane_ids, held_ids, NULL);
    ELSE
        UPDATE held SET attempts = 0, due_at = '-infinity', healing = false, dead_letter_id = NULL
        WHERE lane_id = ANY (lane_ids) AND attempts > 0;
        PERFORM lanes_refresh(lane_ids, NULL);
    END IF;
    RETURN coalesce(cardinality(lane_ids), 0);
END $$;

-- Requeue or discard those of the dead letters that are still open, and not in doubt. Returns how many were.
CREATE OR REPLACE FUNCTION @schema@.dead_letters_resolve(ids bigint[], outcome text, actor text) RETURNS bigint
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM FROM owners
    WHERE (target_id, partition) IN (SELECT DISTINCT target_id, partition FROM dead_letters WHERE id = ANY (ids) OFFSET 0)
    ORDER BY target_id, partition FOR NO KEY UPDATE;
    -- A step that landed late can open a checkpoint after its letter was named. Discarded, it would stay open.
    RETURN dead_letters_close(array(
        SELECT id FROM dead_letters d WHERE id = ANY (ids) AND NOT CASE
            WHEN outcome = 'discarded' AND d.target_id IN (SELECT target_id FROM effect_targets)
                THEN (doubted_link(d.target_id, d.lane_id, d.held_id)).record IS NOT NULL
            ELSE in_doubt(d) END
    ), outcome, actor);
END $$;

-- An operator's word on one letter. The lane's owner carries it out, as it would a reply. Raises LW101 to refuse.
CREATE OR REPLACE FUNCTION @schema@.dead_letter_decide(
    deployment_name text, which bigint, applied boolean, remote text, discard boolean, actor text, dry_run boolean
) RETURNS void LANGUAGE plpgsql SET search_path = @schema@, pg_temp AS $$
DECLARE
    letter dead_letters;
    link links;
    holder text;
    problem text;
BEGIN
    PERFORM FROM owners WHERE (target_id, partition) = (SELECT target_id, partition FROM dead_letters WHERE id = which)
    FOR NO KEY UPDATE;
    SELECT * INTO letter FROM dead_letters WHERE id = which AND status = 'dead'
        AND target_id IN (SELECT id FROM targets WHERE deployment = deployment_name);
    link := doubted_link(letter.target_id, letter.lane_id, letter.held_id);
    SELECT subject INTO holder FROM links l
    WHERE (l.remote_id, l.target_id + 0, l.type, l.tenant) = (remote, link.target_id, link.type, link.tenant)
      AND l.record <> link.record;
    problem := CASE
        WHEN letter.id IS NULL THEN 'is not open; `laneway dlq list` shows those that are'
        WHEN link.record IS NULL THEN 'has no call in doubt; requeue or discard it'
        WHEN NOT applied AND greatest(link.lease_until, link.quiet_at) > now() THEN format(
            'has a request that may still arrive; check the remote side again in %s s, and then repeat this',
            ceil(extract(epoch FROM greatest(link.lease_until, link.quiet_at) - now())))
        WHEN NOT applied THEN NULL
        WHEN holder IS NOT NULL THEN format('cannot have that remote id: it belongs to %s %s', link.type, holder)
        WHEN remote IS NULL AND link.remote_id IS NULL AND NOT link.open_deletes
            AND (SELECT links FROM effect_targets WHERE target_id = link.target_id)
            THEN 'is a create; give the remote id of what it made'
        WHEN remote <> link.remote_id THEN format('is for the remote id %s; leave the remote id out', link.remote_id)
    END;
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION 'dead letter % %', which, problem USING ERRCODE = 'LW101';
    ELSIF dry_run THEN
        RETURN;
    END IF;

    IF applied THEN
        UPDATE links SET confirmed = true, confirmed_id = remote, doubted = true, token = NULL, lease_until = NULL
        WHERE (record, target_id) = (link.record, link.target_id);
    ELSE
        UPDATE links
        SET open_version = NULL, open_deletes = NULL, token = NULL, opened_at = NULL, lease_until = NULL,
            doubted = false, quiet_at = NULL, confirmed = false, confirmed_id = NULL
        WHERE (record, target_id) = (link.record, link.target_id);
        UPDATE waits SET look = true WHERE needs_record = link.record;
    END IF;
    PERFORM dead_letters_close(ARRAY[which], CASE WHEN discard THEN 'discarded' ELSE 'requeued' END, actor);
END $$;

-- Act on the next page, and say whether the command is finished. An agent that has lost its partition may still
-- be calling this beside its successor, so they take turns on the command's row.
CREATE OR REPLACE FUNCTION @schema@.command_advance(which bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = @schema@, pg_temp AS $$
DECLARE
    asked jsonb;
    letters bigint[];
    resolved bigint := 0;
    finished boolean;
BEGIN
    SELECT content INTO asked FROM commands WHERE id = which AND finished_at IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    DELETE FROM command_pages
    WHERE command = which AND page = (SELECT min(page) FROM command_pages WHERE command = which)
    RETURNING ids INTO letters;
    IF FOUND THEN
        resolved := dead_letters_resolve(
            letters,
            CASE asked ->> 'command' WHEN 'requeue' THEN 'requeued' WHEN 'discard' THEN 'discarded' ELSE 'unknown' END,
            asked ->> 'actor');
    END IF;
    finished := NOT EXISTS (SELECT FROM command_pages WHERE command = which);
    UPDATE commands SET changed = changed + resolved, finished_at = CASE WHEN finished THEN now() END WHERE id = which;
    RETURN finished;
END $$;
