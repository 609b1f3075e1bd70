SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA laneway;

CREATE FUNCTION laneway.capture_order_ecf805d5() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET row_security TO 'off'
    AS $$-- The body of one captured type's trigger function. See migrations/004_capture.sql.
#variable_conflict use_column
DECLARE
    fits boolean := false;
BEGIN
    -- Only the probe is guarded: a block that writes would spend a subtransaction id on every statement.
    BEGIN
        IF TG_OP <> 'TRUNCATE' AND coalesce(pg_partition_root(TG_RELID), TG_RELID) = to_regclass('public.orders') THEN
            PERFORM r.id OPERATOR(pg_catalog.=) r.id, r.customer_id FROM public.orders r WHERE false;
            fits := true;
        END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
        NULL;
    END;
    IF NOT fits THEN
        EXECUTE "laneway".capture_sql('order', TG_OP, TG_RELID, TG_NAME);
    ELSIF TG_OP = 'UPDATE' THEN
        
        WITH changes AS MATERIALIZED (
        SELECT o.*, n.payload IS NULL AS deleted, coalesce(n.payload, o.subject) AS payload,
            coalesce(CASE WHEN n.payload IS NULL THEN o.last_lane ELSE n.lane END, o.own_lane) AS link_key
        FROM (
            SELECT DISTINCT ON (1, 2)
                '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}' COLLATE "C" AS subject, NULL::text AS tenant, "laneway".shortened('order' || coalesce(':' || "laneway".key_text(to_jsonb(r.id)) COLLATE "C", '')) AS own_lane, "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')) AS last_lane, r.id AS k1
            FROM (SELECT r.customer_id, r.id FROM old_rows r UNION ALL SELECT r.customer_id, r.id FROM new_rows r) r
        ) o
        LEFT JOIN LATERAL (SELECT to_json(r.*)::text, "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')) FROM public.orders r WHERE r.id OPERATOR(pg_catalog.=) o.k1 AND '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}' COLLATE "C" = o.subject LIMIT 1) n (payload, lane) ON true
    )
        INSERT INTO "laneway".outbox (version, type, subject, operation, link_key, tenant, oversize, extras, payload)
        SELECT "laneway".next_version(), 'order',
            CASE WHEN octet_length(c.subject) <= 8192 THEN c.subject ELSE '' END,
            CASE WHEN c.deleted THEN 'delete' ELSE 'upsert' END,
            c.link_key,
            left(c.tenant, 256),
            CASE WHEN octet_length(c.payload) > 1000000 THEN octet_length(c.payload)::text END,
            CASE WHEN c.tenant IS NULL THEN '' ELSE 't' END
                || CASE WHEN octet_length(c.payload) > 1000000 THEN 'o' ELSE '' END,
            CASE WHEN octet_length(c.payload) > 1000000 THEN '' ELSE c.payload END
        FROM changes c
        WHERE (
            SELECT "laneway".lock_lanes(array_agg("laneway".lane_id(l.own_lane)) || array_agg("laneway".lane_id(l.link_key))) FROM changes l
        )
        ORDER BY c.deleted DESC, c.k1
    ;
    ELSIF TG_OP = 'INSERT' THEN
        
        WITH changes AS MATERIALIZED (
        SELECT o.*, n.payload IS NULL AS deleted, coalesce(n.payload, o.subject) AS payload,
            coalesce(CASE WHEN n.payload IS NULL THEN o.last_lane ELSE n.lane END, o.own_lane) AS link_key
        FROM (
            SELECT DISTINCT ON (1, 2)
                '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}' COLLATE "C" AS subject, NULL::text AS tenant, "laneway".shortened('order' || coalesce(':' || "laneway".key_text(to_jsonb(r.id)) COLLATE "C", '')) AS own_lane, "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')) AS last_lane, r.id AS k1
            FROM (SELECT r.customer_id, r.id FROM new_rows r) r
        ) o
        LEFT JOIN LATERAL (SELECT to_json(r.*)::text, "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')) FROM public.orders r WHERE r.id OPERATOR(pg_catalog.=) o.k1 AND '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}' COLLATE "C" = o.subject LIMIT 1) n (payload, lane) ON true
    )
        INSERT INTO "laneway".outbox (version, type, subject, operation, link_key, tenant, oversize, extras, payload)
        SELECT "laneway".next_version(), 'order',
            CASE WHEN octet_length(c.subject) <= 8192 THEN c.subject ELSE '' END,
            CASE WHEN c.deleted THEN 'delete' ELSE 'upsert' END,
            c.link_key,
            left(c.tenant, 256),
            CASE WHEN octet_length(c.payload) > 1000000 THEN octet_length(c.payload)::text END,
            CASE WHEN c.tenant IS NULL THEN '' ELSE 't' END
                || CASE WHEN octet_length(c.payload) > 1000000 THEN 'o' ELSE '' END,
            CASE WHEN octet_length(c.payload) > 1000000 THEN '' ELSE c.payload END
        FROM changes c
        WHERE (
            SELECT "laneway".lock_lanes(array_agg("laneway".lane_id(l.own_lane)) || array_agg("laneway".lane_id(l.link_key))) FROM changes l
        )
        ORDER BY c.deleted DESC, c.k1
    ;
    ELSE
        
        WITH changes AS MATERIALIZED (
        SELECT o.*, n.payload IS NULL AS deleted, coalesce(n.payload, o.subject) AS payload,
            coalesce(CASE WHEN n.payload IS NULL THEN o.last_lane ELSE n.lane END, o.own_lane) AS link_key
        FROM (
            SELECT DISTINCT ON (1, 2)
                '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}' COLLATE "C" AS subject, NULL::text AS tenant, "laneway".shortened('order' || coalesce(':' || "laneway".key_text(to_jsonb(r.id)) COLLATE "C", '')) AS own_lane, "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')) AS last_lane, r.id AS k1
            FROM (SELECT r.customer_id, r.id FROM old_rows r) r
        ) o
        LEFT JOIN LATERAL (SELECT to_json(r.*)::text, "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')) FROM public.orders r WHERE r.id OPERATOR(pg_catalog.=) o.k1 AND '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}' COLLATE "C" = o.subject LIMIT 1) n (payload, lane) ON true
    )
        INSERT INTO "laneway".outbox (version, type, subject, operation, link_key, tenant, oversize, extras, payload)
        SELECT "laneway".next_version(), 'order',
            CASE WHEN octet_length(c.subject) <= 8192 THEN c.subject ELSE '' END,
            CASE WHEN c.deleted THEN 'delete' ELSE 'upsert' END,
            c.link_key,
            left(c.tenant, 256),
            CASE WHEN octet_length(c.payload) > 1000000 THEN octet_length(c.payload)::text END,
            CASE WHEN c.tenant IS NULL THEN '' ELSE 't' END
                || CASE WHEN octet_length(c.payload) > 1000000 THEN 'o' ELSE '' END,
            CASE WHEN octet_length(c.payload) > 1000000 THEN '' ELSE c.payload END
        FROM changes c
        WHERE (
            SELECT "laneway".lock_lanes(array_agg("laneway".lane_id(l.own_lane)) || array_agg("laneway".lane_id(l.link_key))) FROM changes l
        )
        ORDER BY c.deleted DESC, c.k1
    ;
    END IF;
    RETURN NULL;
END
$$;

CREATE FUNCTION laneway.capture_sql(type text, operation text, written regclass, trigger_name name) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    kind "laneway".types;
    sources text[];
BEGIN
    SELECT * INTO kind FROM "laneway".types t
    WHERE t.folded = type AND t.relation IN (written, pg_partition_root(written));
    IF NOT FOUND THEN  -- A detached partition keeps its triggers.
        RETURN 'SELECT';
    END IF;
    IF operation = 'TRUNCATE' AND current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        RAISE feature_not_supported USING MESSAGE = format(
            'Laneway captures %s, and above READ COMMITTED it cannot see every row that TRUNCATE removes; '
            'truncate at READ COMMITTED, or use DELETE', kind.relation);
    END IF;
    sources := CASE operation
        WHEN 'INSERT' THEN ARRAY['new_rows r']
        WHEN 'UPDATE' THEN ARRAY['old_rows r', 'new_rows r']
        WHEN 'DELETE' THEN ARRAY['old_rows r']
        -- TRUNCATE fires on each partition too. A parent lists only those that are newer than our triggers.
        ELSE ARRAY[format(
            '%s r WHERE r.tableoid = %s OR r.tableoid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = %L)',
            written, written::oid, trigger_name)]
    END;
    -- The WHERE clause runs once, before the first version is drawn. Whatever is too large for a record is
    -- left out or cut, so that the event parks its lane instead of failing the write or the relay.
    -- Deletes go first, to make room under a target's unique constraints.
    RETURN format($statement$
        WITH changes AS MATERIALIZED (%1$s)
        INSERT INTO "laneway".outbox (version, type, subject, operation, link_key, tenant, oversize, extras, payload)
        SELECT "laneway".next_version(), %2$L,
            CASE WHEN octet_length(c.subject) <= 8192 THEN c.subject ELSE '' END,
            CASE WHEN c.deleted THEN 'delete' ELSE 'upsert' END,
            c.link_key,
            left(c.tenant, 256),
            CASE WHEN octet_length(c.payload) > %3$s THEN octet_length(c.payload)::text END,
            CASE WHEN c.tenant IS NULL THEN '' ELSE 't' END
                || CASE WHEN octet_length(c.payload) > %3$s THEN 'o' ELSE '' END,
            CASE WHEN octet_length(c.payload) > %3$s THEN '' ELSE c.payload END
        FROM changes c
        WHERE (
            SELECT "laneway".lock_lanes(array_agg("laneway".lane_id(l.own_lane)) %4$s) FROM changes l
        )
        ORDER BY c.deleted DESC, %5$s
    $statement$,
        "laneway".changes_sql(kind, sources, operation <> 'TRUNCATE'),
        kind.name,
        (SELECT max_event_bytes FROM "laneway".deployment),
        CASE WHEN kind.link_literals IS NOT NULL THEN '|| array_agg("laneway".lane_id(l.link_key))' END,
        (SELECT string_agg('c.k' || n, ', ' ORDER BY n) FROM generate_subscripts(kind.key, 1) AS n)
    );
END $_$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE laneway.types (
    folded text NOT NULL,
    name text NOT NULL,
    declared jsonb NOT NULL,
    key text[] NOT NULL,
    tenant text,
    link_literals text[],
    link_fields text[],
    columns text[],
    relation regclass,
    column_numbers jsonb,
    numbered_in oid
);

CREATE FUNCTION laneway.changes_sql(kind laneway.types, sources text[], reread boolean) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $_$
DECLARE
    tenant constant text := CASE WHEN kind.tenant IS NULL THEN 'NULL::text'
        ELSE format('nullif(%s, %L)', "laneway".text_sql(kind, kind.tenant), '') END;
    subject text;
    own_lane text;
    keys text;
    matches text;
    touched text;
    current_row text;
BEGIN
    SELECT
        string_agg(format(
            '%L || coalesce("laneway".key_json(to_jsonb(%s)), %L)',
            CASE n WHEN 1 THEN '{' ELSE ',' END || to_json(field)::text || ':', value, 'null'
        ), ' || ' ORDER BY n) || ' || ''}'' COLLATE "C"',
        string_agg(format(
            CASE cardinality(kind.key) WHEN 1 THEN '%L || %s' ELSE '%L || "laneway".escaped(%s)' END,
            ':', "laneway".text_sql(kind, field)
        ), ' || ' ORDER BY n),
        string_agg(format('%s AS k%s', value, n), ', ' ORDER BY n),
        string_agg(format('%s %s o.k%s', value, "laneway".equals_sql(kind, field), n), ' AND ')
    INTO subject, own_lane, keys, matches
    FROM unnest(kind.key) WITH ORDINALITY AS part (field, n), "laneway".value_sql(kind, field) AS value;

    -- Keys can be equal and yet spelt differently (citext), and then they are different records.
    matches := format('%s AND %s = o.subject', matches, subject);
    own_lane := format('%L || coalesce(%s, %L)', kind.name, own_lane, '');
    IF kind.tenant IS NOT NULL THEN
        own_lane := format('coalesce("laneway".escaped(%s) || %L, %L) || %s', tenant, '/', '', own_lane);
        keys := format('%s, %s AS kt', keys, "laneway".value_sql(kind, kind.tenant));
        matches := format('%s AND %s IS NOT DISTINCT FROM o.tenant', matches, tenant) || coalesce((
            SELECT format(' AND r.%I %s o.kt', attname, "laneway".equals_sql(kind, kind.tenant))
            FROM pg_attribute  -- The unique index may begin with the tenant.
            WHERE attrelid = kind.relation AND attname = "laneway".column_of(kind, kind.tenant) AND attnotnull
        ), '');
    END IF;

    SELECT string_agg(format('SELECT %s FROM %s', needed, source), ' UNION ALL ') INTO touched
    FROM unnest(sources) AS source, (
        SELECT coalesce(string_agg(DISTINCT 'r.' || quote_ident("laneway".column_of(kind, field)), ', '), '')
        FROM unnest(kind.key || kind.tenant || kind.link_fields) AS field
    ) AS columns (needed);

    current_row := CASE
        WHEN NOT reread THEN 'SELECT NULL::text, NULL::text'
        -- A row that we may not read is not a deleted row. An empty payload parks its lane instead.
        WHEN row_security_active(kind.relation) OR NOT has_table_privilege(kind.relation, 'SELECT')
            OR NOT has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = kind.relation), 'USAGE')
            THEN 'SELECT ''''::text, NULL::text'
        -- LIMIT forces a lookup for each key. The plan is cached, and must suit one row as well as a million.
        ELSE format(
            'SELECT %s, %s FROM %s r WHERE %s LIMIT 1',
            "laneway".payload_sql(kind), "laneway".link_sql(kind), kind.relation, matches)
    END;

    RETURN format($query$
        SELECT o.*, n.payload IS NULL AS deleted, coalesce(n.payload, o.subject) AS payload,
            coalesce(CASE WHEN n.payload IS NULL THEN o.last_lane ELSE n.lane END, o.own_lane) AS link_key
        FROM (
            SELECT DISTINCT ON (1, 2)
                %s AS subject, %s AS tenant, "laneway".shortened(%s) AS own_lane, %s AS last_lane, %s
            FROM (%s) r
        ) o
        LEFT JOIN LATERAL (%s) n (payload, lane) ON true
    $query$, subject, tenant, own_lane, "laneway".link_sql(kind), keys, touched, current_row);
END $_$;

CREATE FUNCTION laneway.column_of(kind laneway.types, field text) RETURNS name
    LANGUAGE sql STABLE
    RETURN (SELECT pg_attribute.attname FROM pg_attribute WHERE ((pg_attribute.attrelid = ((column_of.kind).relation)::oid) AND (NOT pg_attribute.attisdropped) AND ((pg_attribute.attname = column_of.field) OR ((pg_attribute.attrelid = (column_of.kind).numbered_in) AND (pg_attribute.attnum = (((column_of.kind).column_numbers ->> column_of.field))::integer)))) ORDER BY (pg_attribute.attname = column_of.field) DESC LIMIT 1);

CREATE FUNCTION laneway.command_advance(which bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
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

CREATE FUNCTION laneway.dead_letters_resolve(ids bigint[], outcome text, actor text) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    lane_ids bigint[];
    held_ids bigint[];
BEGIN
    IF outcome NOT IN ('requeued', 'discarded') THEN
        RAISE EXCEPTION 'a dead letter is requeued or discarded, not %', outcome;
    END IF;
    PERFORM FROM owners
    WHERE (target_id, partition) IN (SELECT DISTINCT target_id, partition FROM dead_letters WHERE id = ANY (ids) OFFSET 0)
    ORDER BY target_id, partition FOR NO KEY UPDATE;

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

CREATE FUNCTION laneway.declared_lane(kind laneway.types, payload jsonb, tenant text) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    lane text := kind.link_literals[1];
    value jsonb;
BEGIN
    FOR i IN 1 .. coalesce(cardinality(kind.link_fields), 0) LOOP
        value := coalesce(
            payload -> kind.link_fields[i], CASE kind.link_fields[i] WHEN 'tenant' THEN to_jsonb(tenant) END);
        IF value IS NULL THEN
            PERFORM "laneway".refuse(
                'the link key of type %L needs the field %L, in a delete too; add it, or pass link_key',
                kind.name, kind.link_fields[i]);
        END IF;
        lane := lane || "laneway".key_text(value) || kind.link_literals[i + 1];
    END LOOP;
    RETURN nullif(lane, '');
END $$;

CREATE FUNCTION laneway.equals_sql(kind laneway.types, field text) RETURNS text
    LANGUAGE sql STABLE
    RETURN COALESCE((SELECT format('OPERATOR(%s.=)'::text, (o.oprnamespace)::regnamespace) AS format FROM (((pg_attribute a JOIN pg_type declared ON ((declared.oid = a.atttypid))) JOIN pg_type base ON ((base.oid = COALESCE(NULLIF(declared.typbasetype, (0)::oid), declared.oid)))) JOIN pg_operator o ON (((o.oprname = '='::name) AND (o.oprleft = base.oid) AND (o.oprright = base.oid) AND (o.oprnamespace = base.typnamespace)))) WHERE ((a.attrelid = ((equals_sql.kind).relation)::oid) AND (a.attname = laneway.column_of(equals_sql.kind, equals_sql.field)))), '='::text);

CREATE FUNCTION laneway.escaped(part text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN replace(replace(replace(part, '%'::text, '%25'::text), ':'::text, '%3A'::text), '/'::text, '%2F'::text);

CREATE FUNCTION laneway.key_json(value jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE jsonb_typeof(value) WHEN 'number'::text THEN (trim_scale((value)::numeric))::text ELSE (value)::text END;

CREATE FUNCTION laneway.key_text(value jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE jsonb_typeof(value) WHEN 'number'::text THEN (trim_scale((value)::numeric))::text ELSE (value #>> '{}'::text[]) END;

CREATE FUNCTION laneway.lane_id(link_key text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN hashtextextended((link_key COLLATE "C"), (0)::bigint);

CREATE FUNCTION laneway.lanes_refresh(lane_ids bigint[], changes integer[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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
               h.error_code IS DISTINCT FROM 'uncertain' AS certain INTO head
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
            IF due IS DISTINCT FROM '-infinity' AND head.certain THEN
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

CREATE FUNCTION laneway.lanes_release(lane_ids bigint[], held_ids bigint[], also bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    lane record;
    gone record;
    shrunk bigint[];
    changes integer[];
BEGIN
    FOR lane IN SELECT id, array_agg(h) AS ids FROM unnest(lane_ids, held_ids) f (id, h) GROUP BY 1 LOOP
        FOR gone IN DELETE FROM held WHERE lane_id = lane.id AND id = ANY (lane.ids) RETURNING dead_letter_id LOOP
            shrunk := shrunk || lane.id;
            changes := changes || -1;
            IF gone.dead_letter_id IS NOT NULL THEN
                UPDATE dead_letters SET status = 'healed', resolved_at = now()
                WHERE id = gone.dead_letter_id AND resolved_at IS NULL;
            END IF;
        END LOOP;
    END LOOP;
    PERFORM lanes_refresh(shrunk || also, changes);
END $$;

CREATE FUNCTION laneway.last_version() RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN currval('"laneway".versions');
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN NULL;
END $$;

CREATE FUNCTION laneway.value_sql(kind laneway.types, field text) RETURNS text
    LANGUAGE sql STABLE
    RETURN COALESCE(('r.'::text || quote_ident((laneway.column_of(kind, field))::text)), 'NULL::text'::text);

CREATE FUNCTION laneway.text_sql(kind laneway.types, field text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('"laneway".key_text(to_jsonb(%s)) COLLATE "C"'::text, laneway.value_sql(kind, field));

CREATE FUNCTION laneway.link_sql(kind laneway.types) RETURNS text
    LANGUAGE sql STABLE
    RETURN COALESCE((SELECT format('"laneway".shortened(nullif(%s, %L))'::text, string_agg((quote_literal(part.literal) || CASE WHEN (part.field IS NULL) THEN ''::text ELSE (' || '::text || laneway.text_sql(link_sql.kind, part.field)) END), ' || '::text ORDER BY part.n), '') AS format FROM UNNEST((link_sql.kind).link_literals, (link_sql.kind).link_fields) WITH ORDINALITY part(literal, field, n) HAVING (count(*) > 0)), 'NULL::text'::text);

CREATE FUNCTION laneway.lock_lanes(lanes bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    -- Every relock leaves an index entry that the next one has to visit, which is quadratic in a long
    -- transaction on one lane. So recent locks are noted in a setting, which rolls back as they do.
    note constant text := 'laneway.locked_' || '"laneway".lane_locks'::regclass::oid;
    held bigint[] := nullif(current_setting(note, true), '');
    places tid[];
    place tid;
    wanted bigint;
BEGIN
    IF cardinality(lanes) > 2 THEN
        -- In sorted order, or two statements could each hold what the other wants.
        WITH taken AS (
            INSERT INTO "laneway".lane_locks SELECT DISTINCT unnest(lanes) ORDER BY 1 RETURNING ctid
        )
        SELECT array_agg(ctid) INTO places FROM taken;
        DELETE FROM "laneway".lane_locks WHERE ctid = ANY (places);
    ELSIF cardinality(lanes) > 0 THEN
        FOREACH wanted IN ARRAY ARRAY[least(lanes[1], lanes[2]), greatest(lanes[1], lanes[2])] LOOP
            CONTINUE WHEN wanted = ANY (held);
            INSERT INTO "laneway".lane_locks VALUES (wanted) RETURNING ctid INTO place;
            DELETE FROM "laneway".lane_locks WHERE ctid = place;
            held := wanted || held;
        END LOOP;
        RETURN set_config(note, held[:64]::text, true) IS NOT NULL;
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION laneway.next_version() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    server constant bigint := hashtextextended(concat_ws(
        ' ', extract(epoch FROM pg_postmaster_start_time()),
        pg_relation_filepath('"laneway".versions')  -- A copy of the database has its own, under whatever name.
    ), 0);
BEGIN
    -- After a restore or a failover the sequence is behind what sinks have seen, and new writes would look
    -- stale. It rises more slowly than the clock in microseconds, so the clock is ahead of them all.
    IF pg_sequence_last_value('"laneway".last_server') IS DISTINCT FROM server THEN
        BEGIN
            -- Two sessions that both moved it could move it back. Rolling this block back frees the
            -- lock at once, and leaves the sequences as they were set.
            PERFORM pg_advisory_xact_lock('pg_class'::regclass::integer, '"laneway".versions'::regclass::integer);
            IF pg_sequence_last_value('"laneway".last_server') IS DISTINCT FROM server THEN
                PERFORM setval('"laneway".versions', greatest(
                    nextval('"laneway".versions'), (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
                ));
                PERFORM setval('"laneway".last_server', server);
            END IF;
            RAISE SQLSTATE 'LW000';
        EXCEPTION WHEN SQLSTATE 'LW000' THEN
            NULL;
        END;
    END IF;
    RETURN nextval('"laneway".versions');
END $$;

CREATE FUNCTION laneway.own_lane(kind laneway.types, payload jsonb, tenant text) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    lane text := coalesce("laneway".escaped(tenant) || '/', '') || kind.name;
    field text;
BEGIN
    FOREACH field IN ARRAY kind.key LOOP
        lane := lane || ':' || CASE cardinality(kind.key)
            WHEN 1 THEN "laneway".key_text(payload -> field)
            ELSE "laneway".escaped("laneway".key_text(payload -> field)) END;
    END LOOP;
    RETURN "laneway".shortened(lane);
END $$;

CREATE FUNCTION laneway.owner_claim(deployment_name text, target_name text, heals boolean, partition_count integer, wanted integer[], worker_name text) RETURNS TABLE(target integer, placed_on integer, claimed integer, new_epoch bigint, written bigint, topic text, reached bigint)
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
DECLARE
    t targets;
BEGIN
    SELECT * INTO t FROM targets WHERE (deployment, name) = (deployment_name, target_name);
    IF NOT FOUND THEN
        INSERT INTO targets (deployment, name, heal, partitions)
        VALUES (deployment_name, target_name, heals, partition_count)
        ON CONFLICT (deployment, name) DO UPDATE SET name = excluded.name RETURNING * INTO t;
    END IF;
    IF t.heal <> heals THEN
        PERFORM FROM owners WHERE target_id = t.id ORDER BY partition FOR NO KEY UPDATE;
        UPDATE targets SET heal = heals WHERE id = t.id;
        PERFORM lanes_refresh(array(SELECT id FROM lanes WHERE target_id = t.id), NULL);
    END IF;
    RETURN QUERY
    INSERT INTO owners AS o (target_id, partition, worker)
    SELECT t.id, p, worker_name FROM unnest(wanted) p ORDER BY p
    ON CONFLICT (target_id, partition) DO UPDATE SET epoch = o.epoch + 1, worker = worker_name, seen_at = now()
    RETURNING t.id, t.partitions, o.partition, o.epoch, o.writes, o.topic_id, o.next_offset;
END $$;

CREATE FUNCTION laneway.owner_due(target integer, claims json, max_events integer, max_bytes bigint) RETURNS TABLE(lane bigint, held_id bigint, head_id bigint, tries integer, key bytea, value bytea, headers bytea, partition integer, kafka_offset bigint)
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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
            ORDER BY h.due_at, h.id DESC LIMIT 1;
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

CREATE FUNCTION laneway.owner_enter(target integer, claims json) RETURNS integer[]
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
DECLARE
    owned integer[] := array(
        SELECT o.partition
        FROM owners o JOIN json_to_recordset(claims) c (partition integer, epoch bigint, mark bigint) USING (partition)
        WHERE o.target_id = target AND o.epoch = c.epoch AND o.writes >= c.mark
        ORDER BY o.partition FOR NO KEY UPDATE OF o
    );
BEGIN
    IF cardinality(owned) < json_array_length(claims) THEN
        RAISE EXCEPTION 'a partition was claimed by another worker' USING ERRCODE = 'LW100';
    END IF;
    RETURN owned;
END $$;

CREATE FUNCTION laneway.owner_hold(target integer, claims json, events json, park boolean, OUT taken integer[], OUT standing json) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    owned integer[] := owner_enter(target, claims);
    touched bigint[];
    changes integer[];
    made bigint[];
BEGIN
    IF park THEN
        WITH new AS (
            INSERT INTO lanes (target_id, partition, digest, link_key, token)
            SELECT target, e.partition, e.lane, e.link_key, e.token
            FROM json_to_recordset(events) e (partition integer, lane uuid, link_key text, token bigint)
            WHERE e.link_key IS NOT NULL
            ON CONFLICT DO NOTHING RETURNING id
        )
        SELECT array_agg(id) INTO made FROM new;
    END IF;

    WITH incoming AS MATERIALIZED (
        SELECT e.*,
            (SELECT l.id FROM lanes l
             WHERE l.digest = e.lane AND l.target_id + 0 = target AND l.partition + 0 = e.partition) AS lane_id,
            (SELECT true FROM dead_letters d
             WHERE d.event = e.event AND d.target_id + 0 = target AND d.status IN ('discarded', 'healed') LIMIT 1) AS ended
        FROM json_to_recordset(events) e (
            n integer, partition integer, lane uuid, event uuid, record uuid, type text, tenant text, subject text,
            version bigint, kafka_offset bigint, key text, value text, headers text,
            attempts integer, delay float8, error_code text, error text)
    ), added AS (
        INSERT INTO held (lane_id, event, record, type, tenant, subject, version, kafka_offset, key, value, headers,
                          attempts, due_at, error_code, error)
        SELECT lane_id, event, record, type, tenant, subject, version, kafka_offset,
               decode(key, 'base64'), decode(value, 'base64'), decode(headers, 'base64'), coalesce(attempts, 0),
               CASE WHEN attempts IS NULL THEN '-infinity' ELSE now() + delay * interval '1 second' END, error_code, error
        FROM incoming WHERE lane_id IS NOT NULL AND ended IS NULL ORDER BY n
        ON CONFLICT DO NOTHING
        RETURNING lane_id
    )
    SELECT array(SELECT n FROM incoming WHERE lane_id IS NOT NULL OR ended), array_agg(lane_id), array_agg(1)
    INTO taken, touched, changes FROM added;

    -- A lane that was made for a discarded event alone is empty.
    PERFORM lanes_refresh(touched || made, changes);
    standing := owner_standing(target, owned);
END $$;

CREATE FUNCTION laneway.owner_report(target integer, claims json, new_state text, new_detail text, topic text, offsets json) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
DECLARE
    owned integer[] := owner_enter(target, claims);
BEGIN
    UPDATE owners
    SET state = new_state, detail = new_detail, seen_at = now(),
        topic_id = topic, next_offset = (offsets ->> partition::text)::bigint
    WHERE target_id = target AND partition = ANY (owned);
    RETURN owner_standing(target, owned);
END $$;

CREATE FUNCTION laneway.owner_settle(target integer, claims json, finished json, overtaken json, failures json) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    owned integer[] := owner_enter(target, claims);
    lane_ids bigint[];
    held_ids bigint[];
    failed bigint[];
    f record;
BEGIN
    SELECT array_agg(lane), array_agg(id) INTO lane_ids, held_ids FROM (
        SELECT lane, id FROM json_to_recordset(finished) done (lane bigint, id bigint)
        UNION
        SELECT o.lane, old.id
        FROM json_to_recordset(overtaken) o (lane bigint, id bigint, version bigint)
        CROSS JOIN LATERAL (SELECT record FROM held WHERE (lane_id, id) = (o.lane, o.id) LIMIT 1) head
        CROSS JOIN LATERAL (
            SELECT id FROM held WHERE record = head.record AND lane_id + 0 = o.lane AND version + 0 <= o.version OFFSET 0
        ) old
    ) ended;

    FOR f IN SELECT * FROM json_to_recordset(failures) failure (
        lane bigint, id bigint, attempts integer, delay float8, healing boolean, error_code text, error text
    ) LOOP
        UPDATE held
        SET attempts = f.attempts, due_at = now() + f.delay * interval '1 second', healing = f.healing,
            error_code = f.error_code, error = f.error
        WHERE (lane_id, id) = (f.lane, f.id);
        failed := failed || f.lane;
    END LOOP;

    PERFORM lanes_release(lane_ids, held_ids, failed);
    RETURN owner_standing(target, owned);
END $$;

CREATE FUNCTION laneway.owner_standing(target integer, owned integer[]) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN (
        SELECT json_build_object(
            'parked', coalesce(sum(o.held), 0),
            'marks', coalesce(json_object_agg(o.partition, CASE WHEN o.held > 0 THEN o.writes ELSE 0 END)
                              FILTER (WHERE o.partition = ANY (owned)), '{}'),
            'due_in', (SELECT extract(epoch FROM l.due_at - clock_timestamp()) FROM lanes l
                       WHERE l.target_id = target AND l.partition + 0 = ANY (owned) AND l.due_at IS NOT NULL
                       ORDER BY l.due_at LIMIT 1))
        FROM owners o WHERE o.target_id = target
    );
END $$;

CREATE FUNCTION laneway.payload_sql(kind laneway.types) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN ((kind).columns IS NULL) THEN 'to_json(r.*)::text'::text ELSE (SELECT format('(SELECT to_json(p.*)::text FROM (SELECT %s) p)'::text, string_agg(format('%s AS %I'::text, laneway.value_sql(payload_sql.kind, listed.field), listed.field), ', '::text ORDER BY listed.n)) AS format FROM unnest((payload_sql.kind).columns) WITH ORDINALITY listed(field, n) WHERE (laneway.column_of(payload_sql.kind, listed.field) IS NOT NULL)) END;

CREATE FUNCTION laneway.probe_sql(type text) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    RETURN (SELECT format('%s FROM %s r WHERE false'::text, string_agg(CASE WHEN (field.field = ANY ((kind.key || kind.tenant))) THEN format('%1$s %2$s %1$s'::text, laneway.value_sql(kind.*, field.field), laneway.equals_sql(kind.*, field.field)) ELSE laneway.value_sql(kind.*, field.field) END, ', '::text), kind.relation) AS format FROM laneway.types kind, LATERAL jsonb_object_keys(kind.column_numbers) field(field) WHERE (kind.folded = probe_sql.type) GROUP BY kind.relation);

CREATE FUNCTION laneway.publish(type text, payload jsonb, op text DEFAULT 'upsert'::text, link_key text DEFAULT NULL::text, idempotency_key text DEFAULT NULL::text, tenant text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, traceparent text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
#variable_conflict use_variable
DECLARE
    kind "laneway".types;
    body constant text := payload::text;
    max_bytes integer;
    in_payload text;
    subject text;
    own_lane text;
    lane text;
    fingerprint bytea;
    first record;
    version bigint;
BEGIN
    -- "C", because in a Turkish database lower('I') is not 'i'.
    SELECT * INTO kind FROM "laneway".types t WHERE t.folded = lower(type COLLATE "C") COLLATE "default";
    IF NOT FOUND THEN
        PERFORM "laneway".refuse(
            'no type %L; choose from: %s; or declare it under [types] and run `laneway init`',
            left(type, 100), (SELECT string_agg(t.name, ', ' ORDER BY t.folded) FROM "laneway".types t));
    END IF;
    SELECT d.max_event_bytes INTO max_bytes FROM "laneway".deployment d;
    op := lower(op COLLATE "C");
    metadata := nullif(metadata, 'null');
    traceparent := nullif(traceparent, '');
    in_payload := nullif("laneway".key_text(payload -> kind.tenant), '');
    tenant := coalesce(nullif(tenant, ''), in_payload);

    IF op IS NULL OR op NOT IN ('upsert', 'delete') THEN
        PERFORM "laneway".refuse('op is %L; write ''upsert'' or ''delete''', left(op, 100));
    ELSIF jsonb_typeof(payload) IS DISTINCT FROM 'object' THEN
        PERFORM "laneway".refuse(
            'the payload must be a JSON object, and it is %s', coalesce(jsonb_typeof(payload), 'NULL'));
    ELSIF octet_length(body) > max_bytes THEN
        PERFORM "laneway".refuse(
            'the payload has %s bytes, and max_event_bytes is %s; shrink it, or raise the limit and run '
            '`laneway init`', octet_length(body)::text, max_bytes::text);
    ELSIF link_key = '' THEN
        PERFORM "laneway".refuse('link_key is empty; name a lane, or leave it out');
    ELSIF octet_length(idempotency_key) NOT BETWEEN 1 AND 256 THEN
        PERFORM "laneway".refuse('idempotency_key must have 1 to 256 bytes');
    ELSIF octet_length(tenant) > 255 THEN
        PERFORM "laneway".refuse('the tenant must have at most 255 bytes');
    ELSIF tenant <> in_payload THEN
        PERFORM "laneway".refuse('tenant differs from the payload''s field %L; give one of them', kind.tenant);
    ELSIF kind.tenant IS NOT NULL AND tenant IS NULL AND NOT payload ? kind.tenant THEN
        PERFORM "laneway".refuse(
            'type %L needs its tenant, in a delete too; add the field %L, or pass tenant', kind.name, kind.tenant);
    ELSIF jsonb_typeof(metadata) <> 'object' OR octet_length(metadata::text) > 16384 THEN
        PERFORM "laneway".refuse('metadata must be a JSON object of at most 16384 bytes');
    ELSIF length(traceparent) > 255 OR traceparent !~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-|$)' THEN
        PERFORM "laneway".refuse('traceparent must be a W3C one: 00-<32 hex digits>-<16 hex digits>-01');
    END IF;

    subject := "laneway".subject_of(kind, payload);
    own_lane := "laneway".own_lane(kind, payload, tenant);
    lane := "laneway".shortened(coalesce(link_key, "laneway".declared_lane(kind, payload, tenant), own_lane));

    LOOP
        IF idempotency_key IS NOT NULL THEN
            -- Not the traceparent: a retry belongs to another trace.
            fingerprint := sha256(convert_to(
                jsonb_build_array(kind.folded, op, link_key, metadata)::text || body, 'UTF8'));
            SELECT k.version, k.fingerprint INTO first FROM "laneway".idempotency_keys k
            WHERE k.tenant = coalesce(tenant, '') AND k.key = idempotency_key;
            IF first.fingerprint = fingerprint THEN
                RETURN first.version;
            ELSIF FOUND THEN
                RAISE unique_violation USING CONSTRAINT = 'idempotency_keys_pkey', MESSAGE = format(
                    'the idempotency key %L was used for version %s, with other content; use a new key for '
                    'a new event', idempotency_key, first.version);
            END IF;
        END IF;
        IF "laneway".lock_lanes(ARRAY["laneway".lane_id(lane), "laneway".lane_id(own_lane)]) THEN
            version := "laneway".next_version();
        END IF;
        EXIT WHEN idempotency_key IS NULL;
        -- This waits for an open transaction with the same key. If that commits, go round and compare.
        INSERT INTO "laneway".idempotency_keys
        VALUES (coalesce(tenant, ''), idempotency_key, fingerprint, version) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;

    INSERT INTO "laneway".outbox (
        version, type, subject, operation, link_key, tenant, traceparent, metadata, extras, payload
    ) VALUES (
        version, kind.name, subject, op, lane, tenant, traceparent, metadata::text,
        concat(
            CASE WHEN tenant IS NOT NULL THEN 't' END,
            CASE WHEN traceparent IS NOT NULL THEN 'p' END,
            CASE WHEN metadata IS NOT NULL THEN 'm' END
        ),
        body
    );
    RETURN version;
END $_$;

CREATE FUNCTION laneway.recapture(page integer) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET lock_timeout TO '200ms'
    AS $_$
DECLARE
    kind "laneway".types;
    taken integer;
BEGIN
    SELECT t.* INTO kind FROM "laneway".forgotten f JOIN "laneway".types t ON t.folded = lower(f.type)
    WHERE t.relation IS NOT NULL LIMIT 1;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    -- It stands in for a delete's transition table, from which capture takes only the keys.
    EXECUTE format('CREATE TEMPORARY TABLE old_rows ON COMMIT DROP AS SELECT %s FROM %s r LIMIT 0', (
        SELECT string_agg(DISTINCT format(
            CASE WHEN field = ANY (kind.key || kind.tenant) THEN 'r.%I' ELSE 'NULL::text AS %I' END, name), ', ')
        FROM unnest(kind.key || kind.tenant || kind.link_fields) AS field, "laneway".column_of(kind, field) AS name
        WHERE name IS NOT NULL
    ), kind.relation);
    EXECUTE $fill$
        WITH gone AS (
            DELETE FROM "laneway".forgotten
            WHERE id = ANY (ARRAY(SELECT id FROM "laneway".forgotten WHERE lower(type) = ($1).folded LIMIT $2))
            RETURNING subject::jsonb || jsonb_strip_nulls(jsonb_build_object(coalesce(($1).tenant, ''), tenant)) AS key
        )
        INSERT INTO old_rows SELECT r.* FROM gone, jsonb_populate_record(NULL::old_rows, (
            SELECT jsonb_object_agg(coalesce("laneway".column_of($1, field), ''), value)
            FROM jsonb_each(gone.key) AS part (field, value))) r
    $fill$ USING kind, page;
    GET DIAGNOSTICS taken = ROW_COUNT;
    -- A trigger's rows are locked by the write that fired it. These are not, so lock before reading them.
    EXECUTE format('SELECT "laneway".lock_lanes(array_agg("laneway".lane_id(own_lane))) FROM (%s) c',
        "laneway".changes_sql(kind, ARRAY['old_rows r'], false));
    EXECUTE "laneway".capture_sql(kind.folded, 'DELETE', kind.relation, '');
    RETURN taken;
END $_$;

CREATE FUNCTION laneway.refuse(problem text, VARIADIC details text[] DEFAULT '{}'::text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format(problem, VARIADIC details);
END $$;

CREATE FUNCTION laneway.shortened(link_key text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF octet_length(link_key) > 1024 THEN
        RETURN left(link_key, 200) || '#' || encode(sha256(convert_to(link_key, 'UTF8')), 'hex');
    END IF;
    RETURN link_key;
END $$;

CREATE FUNCTION laneway.subject_of(kind laneway.types, payload jsonb) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    field text;
    members text[];
    subject text;
BEGIN
    FOREACH field IN ARRAY kind.key LOOP
        IF coalesce(jsonb_typeof(payload -> field), 'null') NOT IN ('string', 'number', 'boolean') THEN
            PERFORM "laneway".refuse(
                'a payload of type %L needs its key field %L as a string, a number or a boolean, and it is %s',
                kind.name, field, coalesce(jsonb_typeof(payload -> field), 'missing'));
        END IF;
        members := members || (to_json(field)::text || ':' || "laneway".key_json(payload -> field));
    END LOOP;
    subject := '{' || array_to_string(members, ',') || '}';
    IF octet_length(subject) > 8192 THEN
        PERFORM "laneway".refuse(
            'the key has %s bytes as JSON, and the limit is 8192; use a shorter key', octet_length(subject)::text);
    END IF;
    RETURN subject;
END $$;

CREATE TABLE laneway.command_pages (
    command bigint NOT NULL,
    page bigint NOT NULL,
    ids bigint[] NOT NULL
);

CREATE TABLE laneway.commands (
    id bigint NOT NULL,
    deployment text NOT NULL,
    command_id text NOT NULL,
    content jsonb NOT NULL,
    matched bigint NOT NULL,
    skipped bigint NOT NULL,
    changed bigint DEFAULT 0 NOT NULL,
    received_at timestamp with time zone DEFAULT now() NOT NULL,
    finished_at timestamp with time zone
);

ALTER TABLE laneway.commands ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.commands_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE laneway.dead_letters (
    id bigint NOT NULL,
    target_id integer NOT NULL,
    partition integer NOT NULL,
    lane_id bigint NOT NULL,
    held_id bigint NOT NULL,
    link_key text NOT NULL,
    token bigint NOT NULL,
    event uuid NOT NULL,
    type text,
    tenant text,
    subject text,
    version bigint,
    kafka_offset bigint NOT NULL,
    key bytea NOT NULL,
    value bytea,
    headers bytea NOT NULL,
    attempts integer NOT NULL,
    error_code text NOT NULL,
    error text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    publish_at timestamp with time zone DEFAULT now(),
    status text DEFAULT 'dead'::text NOT NULL,
    resolved_at timestamp with time zone,
    resolved_by text,
    CONSTRAINT dead_letters_check CHECK (((status = 'dead'::text) = (resolved_at IS NULL))),
    CONSTRAINT dead_letters_status_check CHECK ((status = ANY (ARRAY['dead'::text, 'requeued'::text, 'discarded'::text, 'healed'::text])))
);

ALTER TABLE laneway.dead_letters ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.dead_letters_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE laneway.deployment (
    singleton boolean DEFAULT true NOT NULL,
    name text NOT NULL,
    max_event_bytes integer NOT NULL,
    CONSTRAINT deployment_singleton_check CHECK (singleton)
);

CREATE TABLE laneway.forgotten (
    id bigint NOT NULL,
    type text NOT NULL,
    tenant text,
    subject text NOT NULL,
    link_key text NOT NULL
);

ALTER TABLE laneway.forgotten ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.forgotten_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE laneway.heartbeat (
    singleton boolean DEFAULT true NOT NULL,
    beat_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT heartbeat_singleton_check CHECK (singleton)
);

CREATE TABLE laneway.held (
    lane_id bigint NOT NULL,
    id bigint NOT NULL,
    event uuid NOT NULL,
    record uuid,
    type text,
    tenant text,
    subject text,
    version bigint,
    kafka_offset bigint NOT NULL,
    key bytea NOT NULL,
    value bytea,
    headers bytea NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    due_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone,
    healing boolean DEFAULT false NOT NULL,
    error_code text,
    error text,
    dead_letter_id bigint,
    held_at timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE laneway.held ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.held_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE laneway.idempotency_keys (
    tenant text NOT NULL,
    key text NOT NULL,
    fingerprint bytea NOT NULL,
    version bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE UNLOGGED TABLE laneway.lane_locks (
    lane bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');

CREATE TABLE laneway.lanes (
    id bigint NOT NULL,
    target_id integer NOT NULL,
    partition integer NOT NULL,
    digest uuid NOT NULL,
    link_key text NOT NULL,
    token bigint NOT NULL,
    held bigint DEFAULT 0 NOT NULL,
    due_at timestamp with time zone,
    parked_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT lanes_held_check CHECK ((held >= 0))
)
WITH (fillfactor='70');

ALTER TABLE laneway.lanes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.lanes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE UNLOGGED SEQUENCE laneway.last_server
    START WITH -9223372036854775808
    INCREMENT BY 1
    MINVALUE -9223372036854775808
    NO MAXVALUE
    CACHE 1;

CREATE TABLE laneway.migrations (
    component text NOT NULL,
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE laneway.outbox (
    version bigint NOT NULL,
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    specversion text DEFAULT '1.0'::text NOT NULL,
    "time" text DEFAULT to_char((clock_timestamp() AT TIME ZONE 'UTC'::text), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'::text) NOT NULL,
    type text NOT NULL,
    subject text NOT NULL,
    operation text NOT NULL,
    link_key text NOT NULL,
    tenant text,
    traceparent text,
    metadata text,
    oversize text,
    extras text NOT NULL,
    payload text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');

CREATE TABLE laneway.owners (
    target_id integer NOT NULL,
    partition integer NOT NULL,
    epoch bigint DEFAULT 1 NOT NULL,
    writes bigint DEFAULT 0 NOT NULL,
    held bigint DEFAULT 0 NOT NULL,
    topic_id text,
    next_offset bigint,
    worker text NOT NULL,
    state text DEFAULT 'running'::text NOT NULL,
    detail text,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT owners_held_check CHECK ((held >= 0)),
    CONSTRAINT owners_state_check CHECK ((state = ANY (ARRAY['running'::text, 'paused'::text, 'stopped'::text, 'halted'::text])))
);

CREATE TABLE laneway.relay (
    singleton boolean DEFAULT true NOT NULL,
    kind text DEFAULT 'builtin'::text NOT NULL,
    holder uuid,
    holder_pid integer,
    renewed_at timestamp with time zone,
    connect_url text,
    topic_id text,
    skipped_version bigint,
    examined_on text,
    CONSTRAINT relay_kind_check CHECK ((kind = ANY (ARRAY['builtin'::text, 'debezium'::text]))),
    CONSTRAINT relay_singleton_check CHECK (singleton)
);

CREATE TABLE laneway.relayed (
    topic_id text NOT NULL,
    partition integer NOT NULL,
    next_offset bigint NOT NULL,
    version bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='20');

CREATE TABLE laneway.targets (
    id integer NOT NULL,
    deployment text NOT NULL,
    name text NOT NULL,
    heal boolean NOT NULL,
    partitions integer NOT NULL
);

ALTER TABLE laneway.targets ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.targets_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE SEQUENCE laneway.versions
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    MAXVALUE 9007199254740991
    CACHE 1;

CREATE TABLE public.orders (
    id bigint NOT NULL,
    customer_id bigint,
    status text,
    total numeric
);

INSERT INTO laneway.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 1, 0, 1, 1, 'customer:3', 6437319, 'c9b9883e-aeb6-b56b-d1a6-a6f27c71356b', 'order', NULL, '{"id":4}', 1798211251662040, 0, '\x637573746f6d65723a33', '\x7b226964223a342c22637573746f6d65725f6964223a332c22737461747573223a226e6577222c22746f74616c223a2d347d', '\x9992ae63655f7370656376657273696f6ec403312e3092a563655f6964c42436613464383937662d363938302d346435382d393631622d30393838646335333664353292a763655f74797065c4056f7264657292a763655f74696d65c41b323032362d31322d32355431353a30373a33322e3230373038395a92aa63655f7375626a656374c4087b226964223a347d92ac63655f6f7065726174696f6ec40675707365727492ab63655f73657175656e6365c4103137393832313132353136363230343092a963655f736f75726365c4122f6c616e657761792f74373332663963656192ac636f6e74656e742d74797065c4106170706c69636174696f6e2f6a736f6e', 1, 'check_violation', 'public.order_view: new row for relation "order_view" violates check constraint "total_not_negative"', '2026-12-25 15:07:40.384847+00', NULL, 'discarded', '2026-12-25 15:07:40.872484+00', 'on call');
INSERT INTO laneway.dead_letters OVERRIDING SYSTEM VALUE VALUES (2, 1, 2, 2, 2, 'customer:1', 4000078059, 'd0ce6c2a-e6bf-7e20-dc18-f1db5d31af20', 'order', NULL, '{"id":1}', 1798211251662037, 0, '\x637573746f6d65723a31', '\x7b226964223a312c22637573746f6d65725f6964223a312c22737461747573223a226e6577222c22746f74616c223a2d317d', '\x9992ae63655f7370656376657273696f6ec403312e3092a563655f6964c42433326530616633662d353837362d346330322d623834342d61303462363336323831336292a763655f74797065c4056f7264657292a763655f74696d65c41b323032362d31322d32355431353a30373a33312e3636323235365a92aa63655f7375626a656374c4087b226964223a317d92ac63655f6f7065726174696f6ec40675707365727492ab63655f73657175656e6365c4103137393832313132353136363230333792a963655f736f75726365c4122f6c616e657761792f74373332663963656192ac636f6e74656e742d74797065c4106170706c69636174696f6e2f6a736f6e', 1, 'check_violation', 'public.order_view: new row for relation "order_view" violates check constraint "total_not_negative"', '2026-12-25 15:07:40.546633+00', NULL, 'dead', NULL, NULL);

INSERT INTO laneway.deployment VALUES (true, 'released', 1000000);

INSERT INTO laneway.heartbeat VALUES (true, '2026-12-25 15:07:29.282948+00');

INSERT INTO laneway.held OVERRIDING SYSTEM VALUE VALUES (2, 3, 'bad2268a-bae7-00db-f397-eef817dd3501', '0f2dc412-0e7e-23cb-3dc2-5a1074ab6f64', 'order', NULL, '{"id":2}', 1798211251662038, 1, '\x637573746f6d65723a31', '\x7b226964223a322c22637573746f6d65725f6964223a312c22737461747573223a22626568696e64222c22746f74616c223a327d', '\x9992ae63655f7370656376657273696f6ec403312e3092a563655f6964c42435626361653539322d343437372d346661632d623536622d33343936326633616464616592a763655f74797065c4056f7264657292a763655f74696d65c41b323032362d31322d32355431353a30373a33312e3833393838395a92aa63655f7375626a656374c4087b226964223a327d92ac63655f6f7065726174696f6ec40675707365727492ab63655f73657175656e6365c4103137393832313132353136363230333892a963655f736f75726365c4122f6c616e657761792f74373332663963656192ac636f6e74656e742d74797065c4106170706c69636174696f6e2f6a736f6e', 0, '-infinity', false, NULL, NULL, NULL, '2026-12-25 15:07:40.546633+00');
INSERT INTO laneway.held OVERRIDING SYSTEM VALUE VALUES (2, 2, 'd0ce6c2a-e6bf-7e20-dc18-f1db5d31af20', '88cde13f-8270-49f9-625b-2e6b97911314', 'order', NULL, '{"id":1}', 1798211251662037, 0, '\x637573746f6d65723a31', '\x7b226964223a312c22637573746f6d65725f6964223a312c22737461747573223a226e6577222c22746f74616c223a2d317d', '\x9992ae63655f7370656376657273696f6ec403312e3092a563655f6964c42433326530616633662d353837362d346330322d623834342d61303462363336323831336292a763655f74797065c4056f7264657292a763655f74696d65c41b323032362d31322d32355431353a30373a33312e3636323235365a92aa63655f7375626a656374c4087b226964223a317d92ac63655f6f7065726174696f6ec40675707365727492ab63655f73657175656e6365c4103137393832313132353136363230333792a963655f736f75726365c4122f6c616e657761792f74373332663963656192ac636f6e74656e742d74797065c4106170706c69636174696f6e2f6a736f6e', 1, NULL, false, 'check_violation', 'public.order_view: new row for relation "order_view" violates check constraint "total_not_negative"', 2, '2026-12-25 15:07:40.546633+00');

INSERT INTO laneway.idempotency_keys VALUES ('', 'once', '\x0c82d9df74a8beff5e9347d0853b86216c27b80ce6a84666f6ee8cba2960c78a', 1798211251662042, '2026-12-25 15:07:41.704097+00');

INSERT INTO laneway.lanes OVERRIDING SYSTEM VALUE VALUES (2, 1, 2, '9c7e771d-d22a-80a0-889a-a6e9c4cfc36e', 'customer:1', 4000078059, 2, NULL, '2026-12-25 15:07:40.546633+00');

INSERT INTO laneway.migrations VALUES ('outbox', 1, '2026-12-25 15:07:29.282948+00');
INSERT INTO laneway.migrations VALUES ('outbox', 2, '2026-12-25 15:07:29.282948+00');
INSERT INTO laneway.migrations VALUES ('outbox', 3, '2026-12-25 15:07:29.282948+00');
INSERT INTO laneway.migrations VALUES ('outbox', 4, '2026-12-25 15:07:29.282948+00');
INSERT INTO laneway.migrations VALUES ('outbox', 5, '2026-12-25 15:07:29.282948+00');
INSERT INTO laneway.migrations VALUES ('ledger', 1, '2026-12-25 15:07:29.827383+00');
INSERT INTO laneway.migrations VALUES ('ledger', 2, '2026-12-25 15:07:29.827383+00');
INSERT INTO laneway.migrations VALUES ('ledger', 3, '2026-12-25 15:07:29.827383+00');
INSERT INTO laneway.migrations VALUES ('ledger', 4, '2026-12-25 15:07:29.827383+00');

INSERT INTO laneway.outbox VALUES (1798211251662041, 'fc270f4a-0f35-425d-95b2-8e54eb28b6d3', '1.0', '2026-12-25T15:07:41.566354Z', 'order', '{"id":5}', 'upsert', 'customer:1', NULL, NULL, NULL, NULL, '', '{"id":5,"customer_id":1,"status":"unsent","total":5}');
INSERT INTO laneway.outbox VALUES (1798211251662042, '5dde9e70-622f-4e15-9525-08dfa01337a9', '1.0', '2026-12-25T15:07:41.771742Z', 'note', '{"id":7}', 'upsert', 'note:7', NULL, NULL, NULL, NULL, '', '{"id": 7}');

INSERT INTO laneway.owners VALUES (1, 0, 1, 1, 0, 'jPzUAjHxQMOAHlh/Rjc0ZA', 1, 'host:1', 'stopped', NULL, '2026-12-25 15:07:41.332195+00');
INSERT INTO laneway.owners VALUES (1, 1, 1, 0, 0, 'jPzUAjHxQMOAHlh/Rjc0ZA', 1, 'host:1', 'stopped', NULL, '2026-12-25 15:07:41.332195+00');
INSERT INTO laneway.owners VALUES (1, 2, 1, 1, 2, 'jPzUAjHxQMOAHlh/Rjc0ZA', 2, 'host:1', 'stopped', NULL, '2026-12-25 15:07:41.332195+00');
INSERT INTO laneway.owners VALUES (1, 3, 1, 0, 0, 'jPzUAjHxQMOAHlh/Rjc0ZA', 0, 'host:1', 'stopped', NULL, '2026-12-25 15:07:41.332195+00');

INSERT INTO laneway.relay VALUES (true, 'builtin', NULL, 18461, '2026-12-25 15:07:39.5121+00', NULL, NULL, NULL, '1798208852.715382 base/135856/135966');

INSERT INTO laneway.relayed VALUES ('jPzUAjHxQMOAHlh/Rjc0ZA', 0, 1, 1798211251662040);
INSERT INTO laneway.relayed VALUES ('jPzUAjHxQMOAHlh/Rjc0ZA', 1, 1, 1798211251662040);
INSERT INTO laneway.relayed VALUES ('jPzUAjHxQMOAHlh/Rjc0ZA', 2, 2, 1798211251662040);

INSERT INTO laneway.targets OVERRIDING SYSTEM VALUE VALUES (1, 'released', 'reporting', true, 4);

INSERT INTO laneway.types VALUES ('order', 'order', '{"table": "public.orders", "link_key": "customer:{customer_id}"}', '{id}', NULL, '{customer:,""}', '{customer_id}', NULL, 'public.orders', '{"id": 1, "customer_id": 2}', 135858);
INSERT INTO laneway.types VALUES ('note', 'note', '{"key": ["id"]}', '{id}', NULL, NULL, NULL, NULL, NULL, NULL, NULL);

INSERT INTO public.orders VALUES (1, 1, 'new', -1);
INSERT INTO public.orders VALUES (2, 1, 'behind', 2);
INSERT INTO public.orders VALUES (3, 2, 'new', 3);
INSERT INTO public.orders VALUES (4, 3, 'new', -4);
INSERT INTO public.orders VALUES (5, 1, 'unsent', 5);

SELECT pg_catalog.setval('laneway.commands_id_seq', 1, false);

SELECT pg_catalog.setval('laneway.dead_letters_id_seq', 2, true);

SELECT pg_catalog.setval('laneway.forgotten_id_seq', 1, false);

SELECT pg_catalog.setval('laneway.held_id_seq', 3, true);

SELECT pg_catalog.setval('laneway.lanes_id_seq', 2, true);

SELECT pg_catalog.setval('laneway.last_server', -927487445640247897, true);

SELECT pg_catalog.setval('laneway.targets_id_seq', 1, true);

SELECT pg_catalog.setval('laneway.versions', 1798211251662042, true);

ALTER TABLE ONLY laneway.command_pages
    ADD CONSTRAINT command_pages_pkey PRIMARY KEY (command, page);

ALTER TABLE ONLY laneway.commands
    ADD CONSTRAINT commands_deployment_command_id_key UNIQUE (deployment, command_id);

ALTER TABLE ONLY laneway.commands
    ADD CONSTRAINT commands_pkey PRIMARY KEY (id);

ALTER TABLE ONLY laneway.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);

ALTER TABLE ONLY laneway.deployment
    ADD CONSTRAINT deployment_pkey PRIMARY KEY (singleton);

ALTER TABLE ONLY laneway.forgotten
    ADD CONSTRAINT forgotten_pkey PRIMARY KEY (id);

ALTER TABLE ONLY laneway.heartbeat
    ADD CONSTRAINT heartbeat_pkey PRIMARY KEY (singleton);

ALTER TABLE ONLY laneway.held
    ADD CONSTRAINT held_pkey PRIMARY KEY (lane_id, id);

ALTER TABLE ONLY laneway.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (tenant, key);

ALTER TABLE ONLY laneway.lane_locks
    ADD CONSTRAINT lane_locks_pkey PRIMARY KEY (lane);

ALTER TABLE ONLY laneway.lanes
    ADD CONSTRAINT lanes_digest_target_id_partition_key UNIQUE (digest, target_id, partition);

ALTER TABLE ONLY laneway.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY laneway.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (component, version);

ALTER TABLE ONLY laneway.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (version);

ALTER TABLE ONLY laneway.owners
    ADD CONSTRAINT owners_pkey PRIMARY KEY (target_id, partition);

ALTER TABLE ONLY laneway.relay
    ADD CONSTRAINT relay_pkey PRIMARY KEY (singleton);

ALTER TABLE ONLY laneway.relayed
    ADD CONSTRAINT relayed_pkey PRIMARY KEY (topic_id, partition);

ALTER TABLE ONLY laneway.targets
    ADD CONSTRAINT targets_deployment_name_key UNIQUE (deployment, name);

ALTER TABLE ONLY laneway.targets
    ADD CONSTRAINT targets_pkey PRIMARY KEY (id);

ALTER TABLE ONLY laneway.types
    ADD CONSTRAINT types_pkey PRIMARY KEY (folded);

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);

CREATE INDEX commands_deployment_finished_at_idx ON laneway.commands USING btree (deployment, finished_at);

CREATE INDEX dead_letters_event_target_id_idx ON laneway.dead_letters USING btree (event, target_id) WHERE (status = ANY (ARRAY['discarded'::text, 'healed'::text]));

CREATE INDEX dead_letters_id_idx ON laneway.dead_letters USING btree (id) WHERE (publish_at IS NOT NULL);

CREATE INDEX dead_letters_resolved_at_idx ON laneway.dead_letters USING btree (resolved_at) WHERE (resolved_at IS NOT NULL);

CREATE INDEX dead_letters_target_id_id_idx ON laneway.dead_letters USING btree (target_id, id) WHERE (status = 'dead'::text);

CREATE INDEX dead_letters_target_id_id_idx1 ON laneway.dead_letters USING btree (target_id, id) WHERE (status = 'discarded'::text);

CREATE INDEX dead_letters_version_idx ON laneway.dead_letters USING btree (version) WHERE (status = 'discarded'::text);

CREATE UNIQUE INDEX forgotten_md5_idx ON laneway.forgotten USING btree (md5(((type || subject) || COALESCE(tenant, ''::text))));

CREATE UNIQUE INDEX held_event_expr_idx ON laneway.held USING btree (event, ((lane_id + 0)));

CREATE INDEX held_record_expr_due_at_id_idx ON laneway.held USING btree (record, ((lane_id + 0)), due_at, id DESC) WHERE (record IS NOT NULL);

CREATE INDEX held_version_idx ON laneway.held USING btree (version);

CREATE INDEX idempotency_keys_created_at_idx ON laneway.idempotency_keys USING btree (created_at);

CREATE INDEX lanes_target_id_due_at_idx ON laneway.lanes USING btree (target_id, due_at) WHERE (due_at IS NOT NULL);

CREATE TRIGGER laneway_order_ecf805d5_delete AFTER DELETE ON public.orders REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();

CREATE TRIGGER laneway_order_ecf805d5_insert AFTER INSERT ON public.orders REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();

CREATE TRIGGER laneway_order_ecf805d5_truncate BEFORE TRUNCATE ON public.orders FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();

CREATE TRIGGER laneway_order_ecf805d5_update AFTER UPDATE ON public.orders REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();

ALTER TABLE ONLY laneway.command_pages
    ADD CONSTRAINT command_pages_command_fkey FOREIGN KEY (command) REFERENCES laneway.commands(id) ON DELETE CASCADE;

ALTER TABLE ONLY laneway.dead_letters
    ADD CONSTRAINT dead_letters_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;

ALTER TABLE ONLY laneway.held
    ADD CONSTRAINT held_lane_id_fkey FOREIGN KEY (lane_id) REFERENCES laneway.lanes(id) ON DELETE CASCADE;

ALTER TABLE ONLY laneway.lanes
    ADD CONSTRAINT lanes_target_id_partition_fkey FOREIGN KEY (target_id, partition) REFERENCES laneway.owners(target_id, partition) ON DELETE CASCADE;

ALTER TABLE ONLY laneway.owners
    ADD CONSTRAINT owners_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;

REVOKE ALL ON FUNCTION laneway.capture_order_ecf805d5() FROM PUBLIC;

REVOKE ALL ON FUNCTION laneway.lock_lanes(lanes bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION laneway.next_version() FROM PUBLIC;

REVOKE ALL ON FUNCTION laneway.publish(type text, payload jsonb, op text, link_key text, idempotency_key text, tenant text, metadata jsonb, traceparent text) FROM PUBLIC;

REVOKE ALL ON FUNCTION laneway.recapture(page integer) FROM PUBLIC;
