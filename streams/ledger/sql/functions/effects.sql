-- The life cycle of one call. streams/effects/lifecycle.py says what each answer leads to.

-- A worker that still has the old name would start a target without links, and create everything again.
CREATE OR REPLACE FUNCTION @schema@.targets_refuse_former_name() RETURNS trigger
LANGUAGE plpgsql SET search_path = @schema@, pg_temp AS $$
DECLARE
    renamed text := (
        SELECT t.name FROM targets t JOIN effect_targets e ON e.target_id = t.id
        WHERE t.deployment = NEW.deployment AND NEW.name = ANY (e.former_names) LIMIT 1);
BEGIN
    IF renamed IS NOT NULL THEN
        RAISE EXCEPTION 'the target % was renamed to %; use that name, or another for a new target', NEW.name, renamed;
    END IF;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER refuse_former_name BEFORE INSERT ON @schema@.targets
FOR EACH ROW EXECUTE FUNCTION @schema@.targets_refuse_former_name();

CREATE OR REPLACE FUNCTION @schema@.link_of(asker integer, target_name text, wanted uuid) RETURNS @schema@.links
LANGUAGE plpgsql STABLE SET search_path = @schema@, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT l FROM links l WHERE l.record = wanted AND l.target_id = (
        SELECT t.id FROM targets t JOIN targets a USING (deployment) WHERE a.id = asker AND t.name = target_name));
END $$;

-- Whether the record that this event needs waits, in turn, for this event.
CREATE OR REPLACE FUNCTION @schema@.waits_in_circle(target integer, waiter uuid, lane uuid, target_name text, needed uuid)
RETURNS boolean LANGUAGE plpgsql STABLE SET search_path = @schema@, pg_temp SET enable_seqscan = off AS $$
DECLARE
    at integer;
BEGIN
    FOR step IN 1..64 LOOP
        at := (SELECT t.id FROM targets t JOIN targets a USING (deployment) WHERE a.id = target AND t.name = target_name);
        -- It is this record, or its events stand behind this one.
        IF at = target AND (needed = waiter OR EXISTS (
            SELECT FROM held h WHERE h.record = needed
              AND h.lane_id + 0 IN (SELECT id FROM lanes l WHERE l.digest = lane AND l.target_id + 0 = target)
        )) THEN
            RETURN true;
        END IF;
        SELECT w.needs_target, w.needs_record INTO target_name, needed FROM waits w
        WHERE w.record = needed AND w.target_id = at AND w.needs_target IS NOT NULL LIMIT 1;
        EXIT WHEN NOT FOUND OR (link_of(target, target_name, needed)).remote_id IS NOT NULL;
    END LOOP;
    RETURN false;
END $$;

-- Open a checkpoint, unless the event is done or has to wait. The same token gets the same answer again.
-- Like the next, it relies on its caller's settings, rather than set them anew for each step.
CREATE OR REPLACE FUNCTION @schema@.effect_begin(target integer, step @schema@.effect_step, lease interval, patience interval)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    link @schema@.links;
    need record;
    found_ids text[];
    missing integer;
    missing_target text;
    missing_record uuid;
    waited interval;
BEGIN
    SELECT * INTO link FROM links WHERE (record, target_id) = (step.record, target) FOR NO KEY UPDATE;
    IF NOT FOUND AND step.twins IS NOT NULL THEN  -- Its key's column had another type when it was linked.
        UPDATE links SET record = step.record, subject = step.subject
        WHERE target_id = target AND record = (
            SELECT record FROM links WHERE record = ANY (step.twins) AND target_id + 0 = target LIMIT 1)
        RETURNING * INTO link;
    END IF;
    IF NOT FOUND THEN
        INSERT INTO links AS l (target_id, record, type, tenant, subject)
        VALUES (target, step.record, step.type, step.tenant, step.subject)
        ON CONFLICT (record, target_id) DO UPDATE SET type = l.type RETURNING * INTO link;
    END IF;
    DELETE FROM waits WHERE (record, target_id, version) = (step.record, target, step.version)
    RETURNING now() - since INTO waited;
    IF step.version < link.sent OR (step.version = link.version AND link.complete)
        OR (SELECT (target_id, record) = (target, step.record) FROM echoes WHERE version = coalesce(step.echo, step.version))
        -- A step that lands after its event was discarded would open a checkpoint that nothing closes.
        OR EXISTS (
            SELECT FROM dead_letters d WHERE d.version = step.version AND d.status = 'discarded'
              AND (d.target_id + 0, lower(d.type), coalesce(d.tenant, ''), d.subject)
                  = (target, step.type, step.tenant, step.subject))
    THEN
        RETURN '{"verdict": "done"}';
    END IF;

    IF link.open_version <> step.version OR (link.lease_until > now() AND link.token <> step.token) THEN
        INSERT INTO waits (target_id, record, version, partition, needs_record)
        VALUES (target, step.record, step.version, step.partition, step.record);
        RETURN json_build_object(
            'verdict', 'claimed', 'open_version', link.open_version,
            'lease_left', greatest(extract(epoch FROM link.lease_until - now()), 0));
    END IF;

    -- A request for an earlier version may still land, and would undo this one.
    IF step.version > link.sent AND link.open_version IS NULL AND link.quiet_at > now() THEN
        RETURN json_build_object('verdict', 'late', 'lease_left', extract(epoch FROM link.quiet_at - now()));
    END IF;

    IF step.needs IS NOT NULL THEN
        FOR need IN SELECT * FROM json_to_recordset(step.needs) n (target text, record uuid) LOOP
            found_ids := array_append(found_ids, (link_of(target, need.target, need.record)).remote_id);
            -- A confirmed call is only recorded, even if what it needed has been deleted since.
            IF found_ids[cardinality(found_ids)] IS NULL AND NOT link.confirmed THEN
                SELECT cardinality(found_ids) - 1, need.target, need.record INTO missing, missing_target, missing_record;
                EXIT;
            END IF;
        END LOOP;
    END IF;
    IF missing IS NOT NULL THEN
        waited := coalesce(waited, '0');
        IF waits_in_circle(target, step.record, step.lane, missing_target, missing_record) THEN
            RETURN json_build_object('verdict', 'cycle', 'missing', missing);
        ELSIF waited >= patience THEN
            RETURN json_build_object('verdict', 'overdue', 'missing', missing);
        END IF;
        INSERT INTO waits (target_id, record, version, partition, needs_target, needs_record, since)
        VALUES (target, step.record, step.version, step.partition, missing_target, missing_record, now() - waited);
        RETURN json_build_object('verdict', 'needs', 'missing', missing, 'waited', extract(epoch FROM waited));
    END IF;

    IF link.token IS DISTINCT FROM step.token THEN
        UPDATE links
        SET open_version = step.version, open_deletes = step.deletes, token = step.token,
            opened_at = coalesce(opened_at, now()), lease_until = now() + lease,
            doubted = open_version IS NOT NULL, quiet_at = greatest(quiet_at, lease_until)
        WHERE (record, target_id) = (step.record, target) RETURNING * INTO link;
    END IF;
    RETURN json_build_object(
        'verdict', 'go', 'remote_id', link.remote_id, 'calls', link.calls, 'begun', link.version = step.version,
        'needs', coalesce(found_ids, '{}'), 'confirmed', link.confirmed, 'confirmed_id', link.confirmed_id,
        'doubted_for', CASE WHEN link.doubted THEN extract(epoch FROM now() - link.opened_at) END);
END $$;

-- Record what came of a try. It needs no epoch: a result is a fact, and the token shows whose it is.
-- `write_back` is 'never', 'changes' or 'always'.
CREATE OR REPLACE FUNCTION @schema@.effect_finish(
    target integer, step @schema@.effect_step, lease interval, write_back text, publish boolean
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    link @schema@.links;
    holder text;
    relinked boolean;
BEGIN
    SELECT * INTO link FROM links
    WHERE (record, target_id) = (step.record, target) AND token = step.token FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN '{"verdict": "outdated"}';
    END IF;
    relinked := step.kind = 'applied' AND step.remote_id IS DISTINCT FROM link.remote_id;
    IF relinked THEN
        SELECT l.subject INTO holder FROM links l
        WHERE (l.remote_id, l.target_id + 0, l.type, l.tenant) = (step.remote_id, target, link.type, link.tenant);
    END IF;

    IF holder IS NOT NULL OR step.kind = 'doubted' OR (step.kind = 'released' AND link.doubted) THEN
        UPDATE links
        SET doubted = true, lease_until = NULL,
            quiet_at = CASE WHEN step.kind = 'doubted' THEN greatest(quiet_at, lease_until) ELSE quiet_at END,
            confirmed = confirmed AND holder IS NULL
        WHERE (record, target_id) = (step.record, target);
        RETURN json_build_object('verdict', CASE WHEN holder IS NULL THEN 'stored' ELSE 'conflict' END, 'holder', holder);
    END IF;

    UPDATE links
    SET open_version = NULL, open_deletes = NULL, token = NULL, opened_at = NULL, lease_until = NULL,
        doubted = false, confirmed = false, confirmed_id = NULL,
        quiet_at = CASE WHEN step.kind = 'repeatable' THEN now() + lease WHEN quiet_at > now() THEN quiet_at END,
        sent = CASE WHEN step.kind = 'released' THEN sent ELSE step.version END,
        calls = coalesce(step.calls, calls),
        version = CASE WHEN step.kind = 'applied' THEN step.version ELSE version END,
        complete = coalesce(step.complete, complete),
        remote_id = CASE WHEN relinked THEN step.remote_id ELSE remote_id END,
        result = coalesce(step.result, result),
        changed_at = CASE WHEN step.operation IS NULL THEN changed_at ELSE now() END
    WHERE (record, target_id) = (step.record, target);

    IF step.operation IS NOT NULL AND (publish OR write_back <> 'never') THEN
        INSERT INTO results (target_id, route, record, type, tenant, subject, version, operation, remote_id, result)
        SELECT target, route, step.record, link.type, link.tenant, link.subject, step.version, step.operation,
               coalesce(step.remote_id, link.remote_id), step.result
        FROM (VALUES
            ('topic', publish),
            -- Two targets that each wrote back what the other's write-back caused would never stop.
            ('write_back', write_back <> 'never' AND (relinked OR (
                (write_back = 'always' OR step.result IS DISTINCT FROM link.result)
                AND NOT EXISTS (
                    SELECT FROM echoes WHERE version = coalesce(step.echo, step.version) AND record = step.record))))
        ) wanted (route, wanted) WHERE wanted;
    END IF;
    RETURN '{"verdict": "stored"}';
END $$;

-- A group of steps in one commit. Returns their answers, each with the `n` of its step.
CREATE OR REPLACE FUNCTION @schema@.effect_steps(
    target integer, steps json, lease interval, patience interval, write_back text, publish boolean
) RETURNS TABLE (n integer, answer json)
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    ordered effect_step[] := array(
        SELECT s FROM json_populate_recordset(NULL::effect_step, steps) s ORDER BY s.record, s.n);
    touched integer[] := array(SELECT DISTINCT s.partition FROM unnest(ordered) s ORDER BY 1);
    epochs bigint[];
    counters bigint[];
    step effect_step;
    closed uuid[];
BEGIN
    FOR i IN 1..cardinality(touched) LOOP
        UPDATE owners o SET writes = o.writes + 1 WHERE (o.target_id, o.partition) = (target, touched[i])
        RETURNING array_append(epochs, o.epoch), array_append(counters, o.writes - 1) INTO epochs, counters;
    END LOOP;
    FOREACH step IN ARRAY ordered LOOP
        n := step.n;
        IF step.kind <> 'begin' THEN
            answer := effect_finish(target, step, lease, write_back, publish);
            closed := closed || step.record;
        ELSIF cardinality(epochs) = cardinality(touched)
            AND epochs[array_position(touched, step.partition)] = step.epoch
            AND counters[array_position(touched, step.partition)] >= step.mark
        THEN
            answer := effect_begin(target, step, lease, patience);
        ELSE
            answer := '{"verdict": "fenced"}';
        END IF;
        RETURN NEXT;
    END LOOP;
    UPDATE waits SET look = true WHERE needs_record = ANY (closed);
END $$;

-- Make due the lanes whose wait is over. A wait that is committed just too late for the finish that ends it
-- is still to be looked at, and stays so for as long as a call for that record is under way.
CREATE OR REPLACE FUNCTION @schema@.waits_wake(target integer, owned integer[]) RETURNS void
LANGUAGE plpgsql SET search_path = @schema@, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    wait waits;
    link links;
    woken bigint[];
BEGIN
    FOR wait IN
        SELECT * FROM waits WHERE target_id + 0 = target AND look AND partition = ANY (owned)
        LIMIT 2000 FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        link := link_of(
            target, coalesce(wait.needs_target, (SELECT name FROM targets WHERE id = target)), wait.needs_record);
        IF (CASE WHEN wait.needs_target IS NULL THEN link.open_version IS NULL ELSE link.remote_id IS NOT NULL END) THEN
            WITH changed AS (
                UPDATE held h SET due_at = '-infinity'
                WHERE h.record = wait.record AND h.version + 0 = wait.version AND h.error_code = 'waiting'
                  AND h.due_at + interval '0' > now()
                  AND (SELECT (l.target_id, l.partition) = (target, wait.partition) FROM lanes l WHERE l.id = h.lane_id)
                RETURNING h.lane_id
            )
            SELECT woken || array_agg(lane_id) INTO woken FROM changed;
        ELSIF (link.lease_until > now()) IS NOT TRUE THEN
            UPDATE waits SET look = false WHERE (record, target_id, version) = (wait.record, target, wait.version);
        END IF;
    END LOOP;
    PERFORM lanes_refresh(woken, NULL);
END $$;
