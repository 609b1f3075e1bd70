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


CREATE TYPE laneway.effect_step AS (
	n integer,
	kind text,
	record uuid,
	version bigint,
	token uuid,
	partition integer,
	deletes boolean,
	epoch bigint,
	mark bigint,
	lane uuid,
	type text,
	tenant text,
	subject text,
	needs json,
	remote_id text,
	result text,
	calls jsonb,
	complete boolean,
	operation text
);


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
    AS $$-- The body of a trigger function. See capture_sql and mark_sql in the migrations.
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
        
        DECLARE
            subject text; tenant text; own_lane text; lane text; payload text;
        BEGIN
            PERFORM FROM new_rows OFFSET 1 LIMIT 1;
            IF NOT FOUND THEN
                SELECT '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}', NULL::text, "laneway".shortened('order' || coalesce(':' || "laneway".key_text(to_jsonb(r.id)) COLLATE "C", '')), "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')), to_json(r.*)::text INTO subject, tenant, own_lane, lane, payload
                FROM public.orders r WHERE r.id OPERATOR(pg_catalog.=) (SELECT r.id FROM new_rows r) AND record_image_eq(ROW(r.id), (SELECT ROW(r.id) FROM new_rows r)) AND record_image_eq(ROW(r.id), (SELECT ROW(r.id) FROM old_rows r));
                IF octet_length(payload) <= 1000000 AND octet_length(subject) <= 8192 THEN
                    IF "laneway".lock_lanes(ARRAY["laneway".lane_id(own_lane) , "laneway".lane_id(coalesce(lane, own_lane))]) THEN
                        INSERT INTO "laneway".outbox (version, type, subject, operation, link_key, tenant, extras, payload)
                        VALUES ("laneway".next_version(), 'order', subject, 'upsert', coalesce(lane, own_lane),
                            left(tenant, 256), CASE WHEN tenant IS NULL THEN '' ELSE 't' END, payload);
                        RETURN NULL;
                    END IF;
                END IF;
            END IF;
        END;
    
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
        
        DECLARE
            subject text; tenant text; own_lane text; lane text; payload text;
        BEGIN
            PERFORM FROM new_rows OFFSET 1 LIMIT 1;
            IF NOT FOUND THEN
                SELECT '{"id":' || coalesce("laneway".key_json(to_jsonb(r.id)), 'null') || '}', NULL::text, "laneway".shortened('order' || coalesce(':' || "laneway".key_text(to_jsonb(r.id)) COLLATE "C", '')), "laneway".shortened(nullif('customer:' || "laneway".key_text(to_jsonb(r.customer_id)) COLLATE "C" || '', '')), to_json(r.*)::text INTO subject, tenant, own_lane, lane, payload
                FROM public.orders r WHERE r.id OPERATOR(pg_catalog.=) (SELECT r.id FROM new_rows r) AND record_image_eq(ROW(r.id), (SELECT ROW(r.id) FROM new_rows r));
                IF octet_length(payload) <= 1000000 AND octet_length(subject) <= 8192 THEN
                    IF "laneway".lock_lanes(ARRAY["laneway".lane_id(own_lane) , "laneway".lane_id(coalesce(lane, own_lane))]) THEN
                        INSERT INTO "laneway".outbox (version, type, subject, operation, link_key, tenant, extras, payload)
                        VALUES ("laneway".next_version(), 'order', subject, 'upsert', coalesce(lane, own_lane),
                            left(tenant, 256), CASE WHEN tenant IS NULL THEN '' ELSE 't' END, payload);
                        RETURN NULL;
                    END IF;
                END IF;
            END IF;
        END;
    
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


CREATE FUNCTION laneway.dead_letter_decide(deployment_name text, which bigint, applied boolean, remote text, discard boolean, actor text, dry_run boolean) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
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


CREATE FUNCTION laneway.dead_letters_close(ids bigint[], outcome text, actor text) RETURNS bigint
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


CREATE FUNCTION laneway.dead_letters_name_doubt() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
BEGIN
    IF EXISTS (SELECT FROM effect_targets WHERE target_id = NEW.target_id)
        AND (doubted_link(NEW.target_id, NEW.lane_id, NEW.held_id)).record IS NOT NULL
    THEN
        NEW.error_code := 'uncertain';
    END IF;
    RETURN NEW;
END $$;


CREATE FUNCTION laneway.dead_letters_owe_notice() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NEW.notice_at := pg_catalog.now();
    RETURN NEW;
END $$;


CREATE FUNCTION laneway.dead_letters_resolve(ids bigint[], outcome text, actor text) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION laneway.documents(type_name text, wanted jsonb[]) RETURNS TABLE(n bigint, version bigint, subject text, operation text, link_key text, tenant text, metadata text, oversize text, payload text)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET jit TO 'off'
    SET lock_timeout TO '200ms'
    AS $$
#variable_conflict use_column
DECLARE
    max_bytes constant integer := (SELECT max_event_bytes FROM "laneway".deployment);
    kind "laneway".types;
    stored "laneway".queries;
    own_lanes text[];
    busy bigint[];
    free jsonb[];
BEGIN
    SELECT * INTO STRICT kind FROM "laneway".types t WHERE t.folded = type_name;
    SELECT * INTO STRICT stored FROM "laneway".queries q WHERE q.type = type_name;
    own_lanes := ARRAY(
        SELECT coalesce("laneway".own_lane(kind, item -> 'key', item ->> 'tenant'), kind.name)
        FROM unnest(wanted) AS item);
    busy := "laneway".lock_free_lanes(ARRAY(SELECT DISTINCT "laneway".lane_id(unnest(own_lanes)) ORDER BY 1));
    free := ARRAY(
        SELECT DISTINCT jsonb_build_object('key', item -> 'key', 'tenant', item ->> 'tenant')
        FROM unnest(wanted, own_lanes) AS w (item, own_lane) WHERE "laneway".lane_id(own_lane) <> ALL (busy));
    RETURN QUERY
    WITH roots AS MATERIALIZED (
        SELECT * FROM "laneway".sift_query(stored.lanes, stored.search_path, free)
    ), bodies AS MATERIALIZED (
        SELECT key, tenant, min(value COLLATE "C") AS body, coalesce(min(failure), CASE WHEN count(*) > 1
            THEN format('the query gave %s rows for one key; aggregate them into one', count(*)) END) AS failure
        FROM "laneway".sift_query(stored.documents, stored.search_path, free) GROUP BY key, tenant
    ), states AS MATERIALIZED (
        SELECT w.n, "laneway".subject_of(w.item -> 'key') AS subject, w.item ->> 'tenant' AS tenant, w.own_lane,
            "laneway".lane_id(w.own_lane) = ANY (busy) AS skipped,
            coalesce(CASE WHEN r.key IS NULL THEN w.item ->> 'lane' ELSE r.value END, w.own_lane) AS lane,
            r.key IS NULL OR r.failure IS NULL AND b.key IS NULL AS deleted,
            CASE WHEN r.key IS NOT NULL THEN coalesce(r.failure, b.failure) END AS failure,
            b.body
        FROM unnest(wanted, own_lanes) WITH ORDINALITY AS w (item, own_lane, n)
        LEFT JOIN roots r ON (r.key, coalesce(r.tenant, '')) = (w.item -> 'key', coalesce(w.item ->> 'tenant', ''))
        LEFT JOIN bodies b ON (b.key, coalesce(b.tenant, '')) = (w.item -> 'key', coalesce(w.item ->> 'tenant', ''))
    ), wider AS MATERIALIZED (
        SELECT "laneway".lock_free_lanes(ARRAY(
            SELECT DISTINCT "laneway".lane_id(lane) FROM states WHERE NOT skipped AND lane <> own_lane ORDER BY 1
        )) AS taken
    )
    SELECT s.n,
        CASE WHEN NOT s.skipped AND "laneway".lane_id(s.lane) <> ALL (wider.taken) THEN "laneway".next_version() END,
        CASE WHEN octet_length(s.subject) <= 8192 THEN s.subject ELSE '' END,
        CASE WHEN s.deleted THEN 'delete' ELSE 'upsert' END,
        s.lane, left(s.tenant, 256),
        CASE WHEN s.failure IS NOT NULL THEN jsonb_build_object('query_failed', s.failure)::text END,
        CASE WHEN octet_length(sent) > max_bytes THEN octet_length(sent)::text END,
        CASE WHEN octet_length(sent) <= max_bytes THEN sent COLLATE "default" ELSE '' END
    FROM states s, wider,
        LATERAL (SELECT CASE WHEN s.deleted THEN s.subject WHEN s.failure IS NULL THEN s.body END) p (sent)
    ORDER BY s.deleted DESC, s.n;  -- Deletes go first, to make room under a target's unique constraints.
END $$;


CREATE TABLE laneway.links (
    target_id integer NOT NULL,
    record uuid NOT NULL,
    type text NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    remote_id text,
    result text,
    version bigint DEFAULT 0 NOT NULL,
    complete boolean DEFAULT true NOT NULL,
    calls jsonb DEFAULT '{}'::jsonb NOT NULL,
    sent bigint DEFAULT 0 NOT NULL,
    changed_at timestamp with time zone DEFAULT now() NOT NULL,
    open_version bigint,
    open_deletes boolean,
    token uuid,
    opened_at timestamp with time zone,
    lease_until timestamp with time zone,
    doubted boolean DEFAULT false NOT NULL,
    quiet_at timestamp with time zone,
    confirmed boolean DEFAULT false NOT NULL,
    confirmed_id text
)
WITH (fillfactor='80');


CREATE FUNCTION laneway.doubted_link(target integer, lane bigint, held_id bigint) RETURNS laneway.links
    LANGUAGE plpgsql STABLE
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    RETURN (
        SELECT (SELECT l FROM links l WHERE (l.record, l.target_id) = (h.record, target) AND l.open_version = h.version)
        FROM held h WHERE (h.lane_id, h.id) = (lane, held_id));
END $$;


CREATE FUNCTION laneway.effect_begin(target integer, step laneway.effect_step, lease interval, patience interval) RETURNS json
    LANGUAGE plpgsql
    AS $$
DECLARE
    link "laneway".links;
    need record;
    found_ids text[];
    missing integer;
    missing_target text;
    missing_record uuid;
    waited interval;
BEGIN
    SELECT * INTO link FROM links WHERE (record, target_id) = (step.record, target) FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        INSERT INTO links AS l (target_id, record, type, tenant, subject)
        VALUES (target, step.record, step.type, step.tenant, step.subject)
        ON CONFLICT (record, target_id) DO UPDATE SET type = l.type RETURNING * INTO link;
    END IF;
    DELETE FROM waits WHERE (record, target_id, version) = (step.record, target, step.version)
    RETURNING now() - since INTO waited;
    IF step.version < link.sent OR (step.version = link.version AND link.complete)
        OR (SELECT (target_id, record) = (target, step.record) FROM echoes WHERE version = step.version)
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


CREATE FUNCTION laneway.effect_finish(target integer, step laneway.effect_step, write_back text, publish boolean) RETURNS json
    LANGUAGE plpgsql
    AS $$
DECLARE
    link "laneway".links;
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
        doubted = false, quiet_at = NULL, confirmed = false, confirmed_id = NULL,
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
                AND NOT EXISTS (SELECT FROM echoes WHERE version = step.version AND record = step.record))))
        ) wanted (route, wanted) WHERE wanted;
    END IF;
    RETURN '{"verdict": "stored"}';
END $$;


CREATE FUNCTION laneway.effect_steps(target integer, steps json, lease interval, patience interval, write_back text, publish boolean) RETURNS TABLE(n integer, answer json)
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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
            answer := effect_finish(target, step, write_back, publish);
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


CREATE FUNCTION laneway.equals_sql(kind laneway.types, field text) RETURNS text
    LANGUAGE sql STABLE
    RETURN COALESCE((SELECT format('OPERATOR(%s.=)'::text, (o.oprnamespace)::regnamespace) AS format FROM (((pg_attribute a JOIN pg_type declared ON ((declared.oid = a.atttypid))) JOIN pg_type base ON ((base.oid = COALESCE(NULLIF(declared.typbasetype, (0)::oid), declared.oid)))) JOIN pg_operator o ON (((o.oprname = '='::name) AND (o.oprleft = base.oid) AND (o.oprright = base.oid) AND (o.oprnamespace = base.typnamespace)))) WHERE ((a.attrelid = ((equals_sql.kind).relation)::oid) AND (a.attname = laneway.column_of(equals_sql.kind, equals_sql.field)))), '='::text);


CREATE FUNCTION laneway.erase_record(deployment_name text, wanted uuid, its_type text, its_tenant text, its_subject text, below bigint, actor text, dry_run boolean) RETURNS TABLE(target text, events bigint, letters bigint, stored bigint, in_doubt bigint)
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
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


CREATE FUNCTION laneway.escaped(part text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN replace(replace(replace(part, '%'::text, '%25'::text), ':'::text, '%3A'::text), '/'::text, '%2F'::text);


CREATE TABLE laneway.dirty (
    id bigint NOT NULL,
    origin bigint,
    since timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    type text NOT NULL,
    route text NOT NULL,
    key jsonb NOT NULL,
    tenant text,
    lane text,
    reached jsonb
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');


CREATE TABLE laneway.routes (
    type text NOT NULL,
    route text NOT NULL,
    relation regclass NOT NULL,
    marker text NOT NULL,
    columns text[] NOT NULL,
    watched text[],
    column_numbers jsonb NOT NULL,
    numbered_in oid NOT NULL,
    lookup text,
    error text
);


CREATE FUNCTION laneway.follow(way laneway.routes, page integer) RETURNS SETOF laneway.dirty
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog'
    SET row_security TO 'off'
    AS $$
DECLARE
    mark "laneway".dirty;
    made "laneway".dirty;
    room integer := page;
BEGIN
    PERFORM set_config('search_path', search_path, true) FROM "laneway".queries WHERE type = way.type;
    FOR mark IN
        SELECT * FROM "laneway".dirty WHERE type = way.type AND route = way.route AND due <= now()
        ORDER BY due LIMIT page FOR UPDATE SKIP LOCKED
    LOOP
        DELETE FROM "laneway".dirty WHERE id = mark.id;
        CONTINUE WHEN NOT FOUND;  -- An earlier twin stands in for it.
        mark.origin := coalesce(mark.origin, mark.id);
        IF mark.reached IS NULL THEN
            WITH twins AS (
                DELETE FROM "laneway".dirty WHERE id = ANY (ARRAY(
                    SELECT id FROM "laneway".dirty
                    WHERE route <> 'root' AND jsonb_hash(key) = jsonb_hash(mark.key) AND reached IS NULL
                        -- As a filter only: the queue's index would go through the whole queue.
                        AND ((type, route, key) = (way.type, way.route, mark.key)) IS TRUE
                    LIMIT 10000 FOR UPDATE SKIP LOCKED))
                RETURNING coalesce(origin, id) AS origin, since
            )
            SELECT least(mark.origin, min(origin)), least(mark.since, min(since)) INTO mark.origin, mark.since
            FROM twins;
            -- One fan-out at a time for a row, however often it changes.
            PERFORM FROM "laneway".dirty
            WHERE route <> 'root' AND jsonb_hash(key) = jsonb_hash(mark.key) AND reached IS NOT NULL
                AND ((type, route, key) = (way.type, way.route, mark.key)) IS TRUE;
            IF FOUND THEN
                INSERT INTO "laneway".dirty (origin, since, due, type, route, key)
                VALUES (mark.origin, mark.since, now() + interval '500ms', way.type, way.route, mark.key);
                CONTINUE;
            END IF;
        END IF;
        made := mark;
        FOR made.key, made.tenant IN EXECUTE way.lookup USING mark.key, mark.reached, room LOOP
            RETURN NEXT made;
            room := room - 1;
        END LOOP;
        IF room = 0 THEN
            INSERT INTO "laneway".dirty (origin, since, type, route, key, reached) VALUES (
                mark.origin, mark.since, way.type, way.route, mark.key,
                jsonb_build_object('key', made.key, 'tenant', made.tenant));
            RETURN;
        END IF;
    END LOOP;
END $$;


CREATE FUNCTION laneway.hand_over(target integer, events json, most_held bigint, once uuid, deadline timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION laneway.value_sql(kind laneway.types, field text) RETURNS text
    LANGUAGE sql STABLE
    RETURN COALESCE(('r.'::text || quote_ident((laneway.column_of(kind, field))::text)), 'NULL::text'::text);


CREATE FUNCTION laneway.text_sql(kind laneway.types, field text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('"laneway".key_text(to_jsonb(%s)) COLLATE "C"'::text, laneway.value_sql(kind, field));


CREATE FUNCTION laneway.identity_sql(kind laneway.types) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT format('jsonb_build_object(%s), %s'::text, string_agg(format('%L, %s'::text, field.field, laneway.value_sql(identity_sql.kind, field.field)), ', '::text), CASE WHEN ((identity_sql.kind).tenant IS NULL) THEN 'NULL::text'::text ELSE format('nullif(%s, %L)'::text, laneway.text_sql(identity_sql.kind, (identity_sql.kind).tenant), '') END) AS format FROM unnest((identity_sql.kind).key) field(field));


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
    notice_at timestamp with time zone,
    CONSTRAINT dead_letters_check CHECK (((status = 'dead'::text) = (resolved_at IS NULL))),
    CONSTRAINT dead_letters_status_check CHECK ((status = ANY (ARRAY['dead'::text, 'requeued'::text, 'discarded'::text, 'healed'::text])))
);


CREATE FUNCTION laneway.in_doubt(letter laneway.dead_letters) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN (((letter).error_code = ANY (ARRAY['uncertain'::text, 'link_conflict'::text])) AND ((laneway.doubted_link((letter).target_id, (letter).lane_id, (letter).held_id)).record IS NOT NULL));


CREATE FUNCTION laneway.keeps_others_waiting() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    long_ago constant timestamptz := clock_timestamp() - current_setting('deadlock_timeout')::interval / 4;
BEGIN
    IF now() > long_ago THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM pg_locks WHERE NOT granted AND waitstart < long_ago AND pg_backend_pid() = ANY (pg_blocking_pids(pid)));
END $$;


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


CREATE FUNCTION laneway.large_values_note(target integer, notes json) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION laneway.large_values_prune(target integer, everything boolean, page integer) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION laneway.last_version() RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN currval('"laneway".versions');
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN NULL;
END $$;


CREATE FUNCTION laneway.link_of(asker integer, target_name text, wanted uuid) RETURNS laneway.links
    LANGUAGE plpgsql STABLE
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    RETURN (SELECT l FROM links l WHERE l.record = wanted AND l.target_id = (
        SELECT t.id FROM targets t JOIN targets a USING (deployment) WHERE a.id = asker AND t.name = target_name));
END $$;


CREATE FUNCTION laneway.link_sql(kind laneway.types) RETURNS text
    LANGUAGE sql STABLE
    RETURN COALESCE((SELECT format('"laneway".shortened(nullif(%s, %L))'::text, string_agg((quote_literal(part.literal) || CASE WHEN (part.field IS NULL) THEN ''::text ELSE (' || '::text || laneway.text_sql(link_sql.kind, part.field)) END), ' || '::text ORDER BY part.n), '') AS format FROM UNNEST((link_sql.kind).link_literals, (link_sql.kind).link_fields) WITH ORDINALITY part(literal, field, n) HAVING (count(*) > 0)), 'NULL::text'::text);


CREATE FUNCTION laneway.lock_free_lanes(lanes bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET lock_timeout TO '2ms'
    AS $$
DECLARE
    half constant integer := cardinality(lanes) / 2;
BEGIN
    PERFORM "laneway".lock_lanes(lanes);
    RETURN '{}';
EXCEPTION WHEN lock_not_available THEN
    IF half = 0 THEN
        RETURN lanes;
    END IF;
    RETURN "laneway".lock_free_lanes(lanes[:half]) || "laneway".lock_free_lanes(lanes[half + 1:]);
END $$;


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


CREATE FUNCTION laneway.mark_sql(type text, operation text, written regclass, trigger_name name) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
#variable_conflict use_variable
DECLARE
    sources constant text[] := CASE operation
        WHEN 'INSERT' THEN ARRAY['new_rows r']
        WHEN 'UPDATE' THEN ARRAY['old_rows r', 'new_rows r']
        WHEN 'DELETE' THEN ARRAY['old_rows r']
        ELSE ARRAY[format(
            '%s r WHERE r.tableoid = %s OR r.tableoid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = %L)',
            written, written::oid, trigger_name)]
    END;
    stale constant boolean :=
        operation = 'TRUNCATE' AND current_setting('transaction_isolation') NOT LIKE 'read %';
    closed constant boolean := operation = 'TRUNCATE' AND (
        row_security_active(written) OR NOT has_table_privilege(written, 'SELECT')
        OR NOT has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = written), 'USAGE'));
    kind "laneway".types;
    way "laneway".routes;
    joining text[];
    watched text[];
    listed text;
    marks text[];
BEGIN
    SELECT * INTO kind FROM "laneway".types t WHERE t.folded = type;
    FOR way IN
        SELECT * FROM "laneway".routes w
        WHERE w.type = type AND w.route <> 'all' AND w.relation IN (written, pg_partition_root(written))
    LOOP
        joining := ARRAY(SELECT "laneway".route_value_sql(way, field) FROM unnest(way.columns) AS field);
        watched := ARRAY(SELECT "laneway".route_value_sql(way, field) FROM unnest(way.watched) AS field);
        IF way.route = 'root' AND (stale OR closed) THEN
            RAISE feature_not_supported USING MESSAGE = format(
                'Laneway makes documents of %s, and cannot see every row that this TRUNCATE removes; '
                'truncate at READ COMMITTED with the table open to its role, or use DELETE', way.relation);
        ELSIF stale OR closed OR array_position(joining, NULL) IS NOT NULL THEN
            -- Nobody can tell which documents changed, so all of them may have.
            marks := marks || $all$SELECT 'all', '[]'::jsonb, NULL::text, NULL::text$all$::text;
        ELSIF way.route = 'root' THEN
            SELECT string_agg(format(
                'SELECT %s, %s FROM %s', "laneway".identity_sql(kind), "laneway".link_sql(kind), source
            ), ' UNION ALL ') INTO listed FROM unnest(sources) AS source;
            marks := marks || format(
                'SELECT DISTINCT ON (k, t) %L, k, t, l FROM (%s) m (k, t, l)', way.route, listed);
        ELSE
            IF operation <> 'UPDATE' OR array_position(watched, NULL) IS NOT NULL THEN
                watched := '{}';
            END IF;
            SELECT string_agg(format(
                'SELECT jsonb_build_array(%s), json_build_array(%s)::text COLLATE "C", %s FROM %s',
                array_to_string(joining, ', '), array_to_string(watched, ', '), 3 - 2 * n, source
            ), ' UNION ALL ') INTO listed FROM unnest(sources) WITH ORDINALITY AS s (source, n);
            -- Old rows count 1 and new rows -1, so those that look the same cancel out. A null joins nothing.
            marks := marks || format(
                'SELECT DISTINCT %L, k, NULL::text, NULL::text FROM (%s) m (k, seen, sign) WHERE NOT k @> %L %s',
                way.route, listed, '[null]',
                CASE WHEN watched <> '{}' THEN 'GROUP BY k, seen HAVING sum(sign) <> 0' END);
        END IF;
    END LOOP;
    IF marks IS NULL THEN  -- A detached partition keeps its triggers.
        RETURN 'SELECT';
    END IF;
    RETURN format(
        'INSERT INTO "laneway".dirty (type, route, key, tenant, lane) SELECT %L, * FROM ((%s)) marks',
        type, array_to_string(marks, ') UNION ALL ('));
END $_$;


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


CREATE FUNCTION laneway.other_schema(type text, digest text) RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    stored jsonb;
BEGIN
    SELECT t.declared -> 'schema' INTO stored FROM "laneway".types t
    WHERE t.folded = lower(type COLLATE "C") COLLATE "default";
    RETURN CASE WHEN coalesce(stored ->> 'digest', '') <> digest THEN coalesce(stored ->> 'text', '') END;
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


CREATE FUNCTION laneway.own_lane_sql(kind laneway.types) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('"laneway".shortened(%s%L || coalesce(%s, %L))'::text, CASE WHEN ((kind).tenant IS NOT NULL) THEN format('coalesce("laneway".escaped(nullif(%1$s, %2$L)) || %3$L, %2$L) || '::text, laneway.text_sql(kind, (kind).tenant), '', '/') ELSE NULL::text END, (kind).name, (SELECT string_agg(format(CASE cardinality((own_lane_sql.kind).key) WHEN 1 THEN '%L || %s'::text ELSE '%L || "laneway".escaped(%s)'::text END, ':', laneway.text_sql(own_lane_sql.kind, part.field)), ' || '::text ORDER BY part.n) AS string_agg FROM unnest((own_lane_sql.kind).key) WITH ORDINALITY part(field, n)), '');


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
DECLARE
    effects boolean := EXISTS (SELECT FROM effect_targets WHERE target_id = target);
BEGIN
    IF effects THEN
        PERFORM waits_wake(target, owned);
    END IF;
    RETURN (
        SELECT json_build_object(
            'parked', coalesce(sum(o.held), 0),
            'marks', coalesce(json_object_agg(o.partition, CASE WHEN o.held > 0 OR effects THEN o.writes ELSE 0 END)
                              FILTER (WHERE o.partition = ANY (owned)), '{}'),
            'due_in', (SELECT extract(epoch FROM l.due_at - clock_timestamp()) FROM lanes l
                       WHERE l.target_id = target AND l.partition + 0 = ANY (owned) AND l.due_at IS NOT NULL
                       ORDER BY l.due_at LIMIT 1))
        FROM owners o WHERE o.target_id = target
    );
END $$;


CREATE FUNCTION laneway.owner_watch(target integer, claims json) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
DECLARE
    owned integer[] := owner_enter(target, claims);
    watched boolean := EXISTS (
        SELECT FROM owners WHERE target_id = target AND partition = ANY (owned) AND (watching OR watch_until > now()));
BEGIN
    IF watched THEN
        UPDATE owners SET watching = watch_until > now() WHERE target_id = target AND partition = ANY (owned);
    END IF;
    RETURN watched;
END $$;


CREATE FUNCTION laneway.owners_note_heir() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NEW.alone_at := greatest(OLD.alone_at, OLD.seen_at + interval '5 seconds');
    RETURN NEW;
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


CREATE FUNCTION laneway.record_digest(type text, subject text, tenant text) RETURNS text
    LANGUAGE sql STABLE
    RETURN encode(sha256(convert_to(concat(type, subject, tenant), 'UTF8'::name)), 'hex'::text);


CREATE FUNCTION laneway.refresh(type_name text, route_name text, page integer) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '200ms'
    AS $$
DECLARE
    way "laneway".routes;
    marks "laneway".dirty[];
    wanted jsonb[];
    written integer;
BEGIN
    SELECT * INTO way FROM "laneway".routes WHERE type = type_name AND route = route_name;
    IF NOT FOUND THEN
        RETURN 0;
    ELSIF route_name = 'root' THEN
        WITH taken AS (
            DELETE FROM "laneway".dirty d WHERE id = ANY (ARRAY(
                SELECT id FROM "laneway".dirty WHERE type = type_name AND route = 'root' AND due <= now()
                ORDER BY due LIMIT page FOR UPDATE SKIP LOCKED))
            RETURNING d
        )
        SELECT array_agg(d) INTO marks FROM taken;
    ELSE
        marks := ARRAY(SELECT d FROM "laneway".follow(way, page) d);
    END IF;
    wanted := ARRAY(
        SELECT jsonb_build_object(
            'key', key, 'tenant', tenant, 'lane', (array_agg(lane ORDER BY id DESC))[1],
            'origin', min(coalesce(origin, id)), 'since', min(since))
        FROM unnest(marks) GROUP BY key, tenant ORDER BY min(id), key);
    IF way.error IS NOT NULL AND marks <> '{}' THEN  -- It rolls back unless the turn succeeds.
        UPDATE "laneway".routes SET error = NULL WHERE type = type_name AND route = route_name;
    END IF;
    IF wanted = '{}' THEN
        RETURN 0;
    END IF;
    WITH made AS MATERIALIZED (
        SELECT d.*, item, "laneway".record_digest(type_name, d.subject, d.tenant) AS record
        FROM "laneway".documents(type_name, wanted) d JOIN unnest(wanted) WITH ORDINALITY AS w (item, n) USING (n)
    ), postponed AS (
        INSERT INTO "laneway".dirty (origin, since, due, type, route, key, tenant, lane)
        SELECT (item ->> 'origin')::bigint, (item ->> 'since')::timestamptz, clock_timestamp() + interval '100ms',
            type_name, 'root', item -> 'key', item ->> 'tenant', item ->> 'lane'
        FROM made WHERE version IS NULL
    ), failed AS (
        INSERT INTO "laneway".unsent SELECT record, type_name, item -> 'key', item ->> 'tenant', link_key
        FROM made WHERE version IS NOT NULL AND payload = '' ON CONFLICT DO NOTHING
    ), cured AS (
        DELETE FROM "laneway".unsent
        WHERE record = ANY (ARRAY(SELECT record FROM made WHERE version IS NOT NULL AND payload <> ''))
    )
    INSERT INTO "laneway".outbox (
        version, type, subject, operation, link_key, tenant, metadata, oversize, extras, payload)
    SELECT version, (SELECT name FROM "laneway".types WHERE folded = type_name), subject, operation, link_key,
        tenant, metadata, oversize,
        concat(
            CASE WHEN tenant IS NOT NULL THEN 't' END,
            CASE WHEN metadata IS NOT NULL THEN 'm' END,
            CASE WHEN oversize IS NOT NULL THEN 'o' END),
        payload
    FROM made WHERE version IS NOT NULL
    ORDER BY version;  -- Debezium sends them as they were inserted.
    GET DIAGNOSTICS written = ROW_COUNT;
    RETURN written;
END $$;


CREATE FUNCTION laneway.refuse(problem text, VARIADIC details text[] DEFAULT '{}'::text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format(problem, VARIADIC details);
END $$;


CREATE FUNCTION laneway.restate(type text, keys json, max_bytes bigint, stamped boolean) RETURNS TABLE(subject text, tenant text, link_key text, deleted boolean, payload text, size integer, stamp text, version bigint)
    LANGUAGE plpgsql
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
    SET work_mem TO '32MB'
    SET lock_timeout TO '200ms'
    AS $_$
DECLARE
    kind "laneway".types;
    source text;
    busy bigint[];
BEGIN
    SELECT * INTO STRICT kind FROM "laneway".types t WHERE t.folded = type;
    -- Before any lane, as TRUNCATE takes them in this order.
    EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE', kind.relation);
    SELECT format(
        '(SELECT %s FROM json_to_recordset($1) given (%s)) r',
        string_agg(format('%s AS %I', CASE WHEN named THEN quote_ident(field) ELSE 'NULL::text' END, attname), ', '),
        string_agg(format('%I %s', field, format_type(atttypid, atttypmod)), ', ') FILTER (WHERE named))
    INTO source
    FROM (
        SELECT DISTINCT field, field = ANY (array_remove(kind.key || kind.tenant, NULL)) AS named
        FROM unnest(kind.key || kind.tenant || kind.link_fields) AS field
    ) fields JOIN pg_attribute ON attrelid = kind.relation AND attname = "laneway".column_of(kind, field);

    -- A record's own lane keeps its state still. Only then can its link key be read, and that lane be locked.
    EXECUTE format('SELECT "laneway".try_lanes(array_agg("laneway".lane_id(%s))) FROM %s',
        "laneway".own_lane_sql(kind), source) INTO busy USING keys;
    PERFORM "laneway".next_version();  -- It has seen to a restored sequence, so nextval will do.
    RETURN QUERY EXECUTE format($query$
        WITH states AS MATERIALIZED (
            SELECT subject, tenant, own_lane, link_key, deleted, octet_length(payload) AS size, %2$s AS stamp, %3$s,
                CASE WHEN octet_length(payload) <= $4 THEN payload ELSE '' END AS payload
            FROM (%1$s) s
        ), busy AS MATERIALIZED (
            SELECT unnest($2 || "laneway".try_lanes(array_agg(DISTINCT "laneway".lane_id(link_key)))) AS lane
            FROM states WHERE link_key <> own_lane
        )
        SELECT subject, tenant, link_key, deleted, CASE WHEN free THEN payload END, size, stamp,
            CASE WHEN free THEN nextval(%4$L) END
        FROM (
            SELECT *, "laneway".lane_id(own_lane) NOT IN (TABLE busy) AND "laneway".lane_id(link_key) NOT IN (TABLE busy)
                AND sum(octet_length(payload)) OVER earlier - octet_length(payload) < $3 AS free
            FROM states WINDOW earlier AS (ORDER BY deleted DESC, %3$s ROWS UNBOUNDED PRECEDING)
            ORDER BY deleted DESC, %3$s OFFSET 0
        ) judged
    $query$,
        "laneway".states_sql(kind, source),
        CASE WHEN stamped THEN 'stamp' ELSE 'NULL::text' END,
        (SELECT string_agg('k' || n, ', ' ORDER BY n) FROM generate_subscripts(kind.key, 1) AS n),
        '"laneway".versions'
    ) USING keys, busy, max_bytes, (SELECT max_event_bytes FROM "laneway".deployment);
END $_$;


CREATE FUNCTION laneway.restate_documents(type_name text, keys json, max_bytes bigint, stamped boolean) RETURNS TABLE(subject text, tenant text, link_key text, deleted boolean, payload text, size integer, stamp text, version bigint, metadata text)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    AS $_$
#variable_conflict use_column
DECLARE
    kind "laneway".types;
    wanted jsonb[];
BEGIN
    SELECT * INTO STRICT kind FROM "laneway".types t WHERE t.folded = type_name;
    EXECUTE (
        SELECT format(
            'SELECT ARRAY(SELECT DISTINCT to_jsonb(w) FROM'
            ' (SELECT %s FROM json_to_recordset($1) r (%s)) w (key, tenant) ORDER BY 1)',
            "laneway".identity_sql(kind), string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', '))
        FROM pg_attribute WHERE attrelid = kind.relation AND attname = ANY (kind.key || kind.tenant)
    ) INTO wanted USING keys;
    RETURN QUERY
    WITH made AS MATERIALIZED (
        SELECT *, sum(octet_length(payload)) OVER (ORDER BY version ROWS UNBOUNDED PRECEDING)
            - octet_length(payload) < max_bytes AS fits
        FROM "laneway".documents(type_name, wanted)
    ), failed AS (
        INSERT INTO "laneway".unsent
        SELECT "laneway".record_digest(type_name, subject, tenant), type_name, wanted[n] -> 'key', tenant, link_key
        FROM made WHERE version IS NOT NULL AND payload = '' ON CONFLICT DO NOTHING
    )
    SELECT d.subject, d.tenant, d.link_key, d.operation = 'delete', CASE WHEN fits THEN d.payload END,
        coalesce(d.oversize::integer, octet_length(d.payload)),
        CASE WHEN stamped THEN concat(d.operation, sha256(convert_to(d.payload, 'UTF8')), d.link_key) END,
        CASE WHEN fits THEN d.version END, d.metadata
    FROM made d ORDER BY d.version;
END $_$;


CREATE FUNCTION laneway.route_value_sql(way laneway.routes, field text) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT ('r.'::text || quote_ident((pg_attribute.attname)::text)) FROM pg_attribute WHERE ((pg_attribute.attrelid = ((route_value_sql.way).relation)::oid) AND (NOT pg_attribute.attisdropped) AND ((pg_attribute.attname = route_value_sql.field) OR ((pg_attribute.attrelid = (route_value_sql.way).numbered_in) AND (pg_attribute.attnum = (((route_value_sql.way).column_numbers ->> route_value_sql.field))::integer)))) ORDER BY (pg_attribute.attname = route_value_sql.field) DESC LIMIT 1);


CREATE FUNCTION laneway.run_query(statement text, path text, wanted jsonb[]) RETURNS TABLE(key jsonb, tenant text, value text)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog'
    SET enable_seqscan TO 'on'
    SET row_security TO 'off'
    SET standard_conforming_strings TO 'on'
    AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN QUERY EXECUTE statement USING wanted;
END $$;


CREATE FUNCTION laneway.shortcut_sql(type text, operation text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    kind "laneway".types;
    tenant text := 'NULL::text';
    subject text;
    identity text;
    matches text;
BEGIN
    SELECT * INTO kind FROM "laneway".types t WHERE t.folded = type;
    IF operation NOT IN ('INSERT', 'UPDATE') OR row_security_active(kind.relation)
        OR NOT has_table_privilege(kind.relation, 'SELECT') THEN
        RETURN '';
    END IF;
    SELECT
        string_agg(format(
            '%L || coalesce("laneway".key_json(to_jsonb(%s)), %L)',
            CASE n WHEN 1 THEN '{' ELSE ',' END || to_json(field)::text || ':', value, 'null'
        ), ' || ' ORDER BY n) || ' || ''}''',
        string_agg(value, ', ')
    INTO subject, identity
    FROM unnest(kind.key) WITH ORDINALITY AS part (field, n), "laneway".value_sql(kind, field) AS value;
    IF kind.tenant IS NOT NULL THEN
        tenant := format('nullif(%s, %L)', "laneway".text_sql(kind, kind.tenant), '');
        identity := identity || ', ' || "laneway".value_sql(kind, kind.tenant);
    END IF;

    -- The operators find the row by its index. The images say that it is spelt the same.
    SELECT string_agg(format(
        '%1$s %2$s (SELECT %1$s FROM new_rows r)', "laneway".value_sql(kind, field), "laneway".equals_sql(kind, field)
    ), ' AND ') INTO matches
    FROM unnest(kind.key || kind.tenant) AS field
    JOIN pg_attribute ON attrelid = kind.relation AND attname = "laneway".column_of(kind, field)
    WHERE attnotnull OR field = ANY (kind.key);
    SELECT matches || string_agg(format(
        ' AND record_image_eq(ROW(%1$s), (SELECT ROW(%1$s) FROM %2$s r))', identity, source
    ), '') INTO matches
    FROM unnest(CASE operation WHEN 'UPDATE' THEN '{new_rows,old_rows}' ELSE '{new_rows}'::text[] END) AS source;

    RETURN format($block$
        DECLARE
            subject text; tenant text; own_lane text; lane text; payload text;
        BEGIN
            PERFORM FROM new_rows OFFSET 1 LIMIT 1;
            IF NOT FOUND THEN
                SELECT %1$s, %2$s, %3$s, %4$s, %5$s INTO subject, tenant, own_lane, lane, payload
                FROM %6$s r WHERE %7$s;
                IF octet_length(payload) <= %8$s AND octet_length(subject) <= 8192 THEN
                    IF "laneway".lock_lanes(ARRAY["laneway".lane_id(own_lane) %9$s]) THEN
                        INSERT INTO "laneway".outbox (version, type, subject, operation, link_key, tenant, extras, payload)
                        VALUES ("laneway".next_version(), %10$L, subject, 'upsert', coalesce(lane, own_lane),
                            left(tenant, 256), CASE WHEN tenant IS NULL THEN '' ELSE 't' END, payload);
                        RETURN NULL;
                    END IF;
                END IF;
            END IF;
        END;
    $block$,
        subject, tenant, "laneway".own_lane_sql(kind), "laneway".link_sql(kind), "laneway".payload_sql(kind),
        kind.relation, matches, (SELECT max_event_bytes FROM "laneway".deployment),
        CASE WHEN kind.link_literals IS NOT NULL THEN ', "laneway".lane_id(coalesce(lane, own_lane))' END,
        kind.name
    );
END $_$;


CREATE FUNCTION laneway.shortened(link_key text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF octet_length(link_key) > 1024 THEN
        RETURN left(link_key, 200) || '#' || encode(sha256(convert_to(link_key, 'UTF8')), 'hex');
    END IF;
    RETURN link_key;
END $$;


CREATE FUNCTION laneway.sift_query(statement text, path text, wanted jsonb[]) RETURNS TABLE(key jsonb, tenant text, value text, failure text)
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    half constant integer := cardinality(wanted) / 2;
BEGIN
    RETURN QUERY SELECT q.*, NULL::text FROM "laneway".run_query(statement, path, wanted) q;
EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
    -- A timeout leaves no time for halving, so the caller comes back with fewer records.
    IF NOT (left(SQLSTATE, 2) IN ('21', '22', '23', '2F', '38', '39', '54', 'P0') OR SQLSTATE = '57014' AND half = 0)
    THEN
        RAISE;
    ELSIF half > 0 THEN
        -- Each half answers only for its own records, as it may also return those of the other.
        RETURN QUERY
        SELECT q.* FROM (VALUES (wanted[:half]), (wanted[half + 1:])) part (records),
            "laneway".sift_query(statement, path, part.records) q
        WHERE jsonb_build_object('key', q.key, 'tenant', q.tenant) IN (SELECT unnest(part.records));
    ELSE
        IF SQLSTATE <> '57014' THEN  -- If it fails without any record too, none is to blame.
            PERFORM FROM "laneway".run_query(statement, path, '{}');
        END IF;
        RETURN QUERY SELECT wanted[1] -> 'key', wanted[1] ->> 'tenant', NULL::text,
            format('the query failed: %s (SQLSTATE %s)', left(SQLERRM, 500), SQLSTATE);
    END IF;
END $$;


CREATE FUNCTION laneway.states_sql(kind laneway.types, source text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('SELECT c.*, concat(md5(c.payload), c.deleted, (SELECT r.xmin FROM %s r WHERE %s LIMIT 1)) AS stamp FROM (%s) c'::text, (kind).relation, ((SELECT string_agg(format('%s %s c.k%s'::text, laneway.value_sql(states_sql.kind, part.field), laneway.equals_sql(states_sql.kind, part.field), part.n), ' AND '::text) AS string_agg FROM unnest((states_sql.kind).key) WITH ORDINALITY part(field, n)) || COALESCE((SELECT format(' AND r.%I %s c.kt'::text, pg_attribute.attname, laneway.equals_sql(states_sql.kind, (states_sql.kind).tenant)) AS format FROM pg_attribute WHERE ((pg_attribute.attrelid = ((states_sql.kind).relation)::oid) AND (pg_attribute.attname = laneway.column_of(states_sql.kind, (states_sql.kind).tenant)) AND pg_attribute.attnotnull)), ''::text)), laneway.changes_sql(kind, ARRAY[source], true));


CREATE FUNCTION laneway.subject_of(key jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT (('{'::text || string_agg((((to_json(part.field))::text || ':'::text) || laneway.key_json(part.value)), ','::text ORDER BY (part.field COLLATE "C"))) || '}'::text) FROM jsonb_each(subject_of.key) part(field, value));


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


CREATE FUNCTION laneway.targets_refuse_former_name() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    AS $$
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


CREATE FUNCTION laneway.try_lanes(lanes bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET lock_timeout TO '1ms'
    AS $$
DECLARE
    busy bigint[] := '{}';
    first integer := 1;
    size integer := cardinality(lanes);
    failures integer := 0;
BEGIN
    WHILE first <= cardinality(lanes) AND failures < 100 AND NOT "laneway".keeps_others_waiting() LOOP
        BEGIN
            PERFORM "laneway".lock_lanes(lanes[first : first + size - 1]);
            first := first + size;
            size := size * 2;
        EXCEPTION WHEN lock_not_available THEN
            failures := failures + 1;
            IF size = 1 THEN
                busy := busy || lanes[first];
                first := first + 1;
            END IF;
            size := greatest(size / 8, 1);
        END;
    END LOOP;
    RETURN busy || lanes[first :];
END $$;


CREATE FUNCTION laneway.waits_in_circle(target integer, waiter uuid, lane uuid, target_name text, needed uuid) RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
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


CREATE FUNCTION laneway.waits_wake(target integer, owned integer[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'laneway', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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


ALTER TABLE laneway.dirty ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.dirty_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE laneway.echoes (
    version bigint NOT NULL,
    target_id integer NOT NULL,
    record uuid NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE laneway.effect_targets (
    target_id integer NOT NULL,
    start text NOT NULL,
    first_version bigint NOT NULL,
    namespace uuid DEFAULT gen_random_uuid() NOT NULL,
    links boolean DEFAULT true NOT NULL,
    former_names text[] DEFAULT '{}'::text[] NOT NULL,
    first_topic text,
    first_offsets bigint[],
    CONSTRAINT effect_targets_start_check CHECK ((start = ANY (ARRAY['now'::text, 'earliest'::text, 'backfill'::text])))
);


CREATE TABLE laneway.fingerprints (
    target text NOT NULL,
    format integer NOT NULL,
    parts jsonb NOT NULL,
    mixed text[] DEFAULT '{}'::text[] NOT NULL,
    started_for text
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


CREATE TABLE laneway.handed (
    job uuid NOT NULL,
    record uuid NOT NULL,
    handed_at timestamp with time zone DEFAULT now() NOT NULL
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


CREATE TABLE laneway.job_commands (
    id text NOT NULL,
    content text NOT NULL,
    receipt jsonb,
    received_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE laneway.job_examples (
    job uuid NOT NULL,
    problem text NOT NULL,
    record uuid NOT NULL,
    type text NOT NULL,
    tenant text,
    subject text NOT NULL,
    fields text[] NOT NULL
);


CREATE TABLE laneway.job_steps (
    job text NOT NULL,
    sequence bigint NOT NULL,
    key text NOT NULL,
    keys integer NOT NULL,
    receipt jsonb NOT NULL,
    taken_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);


CREATE TABLE laneway.jobs (
    id text NOT NULL,
    uid uuid NOT NULL,
    format integer NOT NULL,
    kind text NOT NULL,
    intent text NOT NULL,
    shape text NOT NULL,
    progress text NOT NULL,
    sequence bigint DEFAULT 0 NOT NULL,
    checksum text NOT NULL,
    state text DEFAULT 'active'::text NOT NULL,
    reason text,
    paused boolean DEFAULT false NOT NULL,
    rate integer,
    actor text,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    changed_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT jobs_rate_check CHECK ((rate > 0)),
    CONSTRAINT jobs_state_check CHECK ((state = ANY (ARRAY['active'::text, 'completed'::text, 'restart_required'::text, 'cancelled'::text])))
);


CREATE TABLE laneway.jobs_begun (
    id text NOT NULL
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


CREATE TABLE laneway.large_values (
    target_id integer NOT NULL,
    lane uuid NOT NULL,
    "position" bigint NOT NULL,
    content bytea,
    partition integer NOT NULL,
    drop_at timestamp with time zone,
    needed_until bigint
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
    watch_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    watching boolean DEFAULT false NOT NULL,
    alone_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    CONSTRAINT owners_held_check CHECK ((held >= 0)),
    CONSTRAINT owners_state_check CHECK ((state = ANY (ARRAY['running'::text, 'paused'::text, 'stopped'::text, 'halted'::text])))
);


CREATE TABLE laneway.queries (
    type text NOT NULL,
    search_path text NOT NULL,
    lanes text NOT NULL,
    documents text NOT NULL
);


CREATE TABLE laneway.reconciler (
    target text NOT NULL,
    began_at timestamp with time zone,
    job text,
    counted boolean DEFAULT true NOT NULL,
    totals jsonb DEFAULT '{}'::jsonb NOT NULL,
    last jsonb DEFAULT '{}'::jsonb NOT NULL,
    error text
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


CREATE TABLE laneway.reprojections (
    job uuid NOT NULL,
    target text NOT NULL,
    parts jsonb NOT NULL
);


CREATE TABLE laneway.results (
    id bigint NOT NULL,
    target_id integer NOT NULL,
    route text NOT NULL,
    record uuid NOT NULL,
    type text NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    version bigint NOT NULL,
    operation text NOT NULL,
    remote_id text,
    result text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    CONSTRAINT results_route_check CHECK ((route = ANY (ARRAY['write_back'::text, 'topic'::text])))
);


ALTER TABLE laneway.results ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.results_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE laneway.targets (
    id integer NOT NULL,
    deployment text NOT NULL,
    name text NOT NULL,
    heal boolean NOT NULL,
    partitions integer NOT NULL,
    hold text
);


ALTER TABLE laneway.targets ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME laneway.targets_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE laneway.unsent (
    record text NOT NULL,
    type text NOT NULL,
    key jsonb NOT NULL,
    tenant text,
    lane text NOT NULL
);


CREATE SEQUENCE laneway.versions
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    MAXVALUE 9007199254740991
    CACHE 1;


CREATE TABLE laneway.waits (
    target_id integer NOT NULL,
    record uuid NOT NULL,
    version bigint NOT NULL,
    partition integer NOT NULL,
    needs_target text,
    needs_record uuid NOT NULL,
    look boolean DEFAULT true NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE public.orders (
    id bigint NOT NULL,
    customer_id bigint,
    status text,
    total numeric
);


INSERT INTO laneway.commands OVERRIDING SYSTEM VALUE VALUES (1, 'released', 'audit:6195a98d-391a-4305-bc18-5e4d1540e106', '{"job": "first", "kind": "backfill", "actor": "root@vm", "command": "job start"}', 0, 0, 0, '2026-12-29 17:18:59.161139+00', '2026-12-29 17:18:59.161139+00');
INSERT INTO laneway.commands OVERRIDING SYSTEM VALUE VALUES (2, 'released', 'audit:9e945071-d6bd-4b2b-96bf-5cc0bb80e117', '{"job": "second", "kind": "backfill", "actor": "root@vm", "command": "job start"}', 0, 0, 0, '2026-12-29 17:19:00.796437+00', '2026-12-29 17:19:00.796437+00');


INSERT INTO laneway.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 2, 0, 1, 1, 'customer:11', 3035281439, 'a18a917e-40dd-5a60-cd3a-3292b97555e0', 'order', NULL, '{"id":11}', 1798564736958586, 2, '\x637573746f6d65723a3131', '\x7b226964223a31312c22637573746f6d65725f6964223a31312c22737461747573223a226e6577222c22746f74616c223a2d317d', '\x9992ae63655f7370656376657273696f6ec403312e3092a563655f6964c42432356138373364302d613435662d343138362d393864662d34646130356234356132363992a763655f74797065c4056f7264657292a763655f74696d65c41b323032362d31322d32395431373a31393a30312e3239333739385a92aa63655f7375626a656374c4097b226964223a31317d92ac63655f6f7065726174696f6ec40675707365727492ab63655f73657175656e6365c4103137393835363437333639353835383692a963655f736f75726365c4112f6c616e657761792f72656c656173656492ac636f6e74656e742d74797065c4106170706c69636174696f6e2f6a736f6e', 1, 'check_violation', 'public.order_view: new row for relation "order_view" violates check constraint "total_not_negative"', '2026-12-29 17:19:01.32266+00', NULL, 'dead', NULL, NULL, NULL);


INSERT INTO laneway.deployment VALUES (true, 'released', 1000000);


INSERT INTO laneway.fingerprints VALUES ('reporting', 1, '{"sink": "9013937215d40c439ac900d9053e2c33", "table": "934f5b76fcfae15198aaccc9c051b85b", "types": "3a3119cb811187bd3830b295da05d0ce", "types.order.table": "7fb787095eccedccb6c47c15f83bcb5b"}', '{}', NULL);
INSERT INTO laneway.fingerprints VALUES ('cache', 1, '{"key": "e3800ab1353e028eb18dc0957b7ceb72", "sink": "da37cc812426ff3577db8f89bfd5d7fa", "types": "a16dc9079ed434cd7bd44f6b2a5f187a", "types.note.key": "fc949a4dac6b077d1c847c8706688fbb", "types.order.table": "7fb787095eccedccb6c47c15f83bcb5b"}', '{}', NULL);


INSERT INTO laneway.heartbeat VALUES (true, '2026-12-29 17:18:55.943722+00');


INSERT INTO laneway.held OVERRIDING SYSTEM VALUE VALUES (1, 1, 'a18a917e-40dd-5a60-cd3a-3292b97555e0', 'f8eed2ee-92f1-62a0-3ddf-c39ab664c123', 'order', NULL, '{"id":11}', 1798564736958586, 2, '\x637573746f6d65723a3131', '\x7b226964223a31312c22637573746f6d65725f6964223a31312c22737461747573223a226e6577222c22746f74616c223a2d317d', '\x9992ae63655f7370656376657273696f6ec403312e3092a563655f6964c42432356138373364302d613435662d343138362d393864662d34646130356234356132363992a763655f74797065c4056f7264657292a763655f74696d65c41b323032362d31322d32395431373a31393a30312e3239333739385a92aa63655f7375626a656374c4097b226964223a31317d92ac63655f6f7065726174696f6ec40675707365727492ab63655f73657175656e6365c4103137393835363437333639353835383692a963655f736f75726365c4112f6c616e657761792f72656c656173656492ac636f6e74656e742d74797065c4106170706c69636174696f6e2f6a736f6e', 1, NULL, false, 'check_violation', 'public.order_view: new row for relation "order_view" violates check constraint "total_not_negative"', 1, '2026-12-29 17:19:01.32266+00');


INSERT INTO laneway.job_steps VALUES ('first', 0, '49a15afb-d9f3-4308-978a-80e77cc37413', 10, '{"job": "first", "keys": 10, "state": "active", "counts": {"written": 10}, "reason": null, "sequence": 1}', '2026-12-29 17:18:59.66604+00');
INSERT INTO laneway.job_steps VALUES ('first', 1, 'c46cc45a-49a2-45cd-a8bc-ee30179c0e84', 0, '{"job": "first", "keys": 0, "state": "active", "counts": {}, "reason": null, "sequence": 2}', '2026-12-29 17:18:59.677761+00');
INSERT INTO laneway.job_steps VALUES ('first', 2, 'cefc5739-1909-4e8f-86d1-0537ec330b48', 0, '{"job": "first", "keys": 0, "state": "completed", "counts": {}, "reason": null, "sequence": 3}', '2026-12-29 17:18:59.694113+00');
INSERT INTO laneway.job_steps VALUES ('second', 0, '298ca3cb-01bc-4ca5-8ae7-2a956f3722db', 10, '{"job": "second", "keys": 10, "state": "active", "counts": {"written": 10}, "reason": null, "sequence": 1}', '2026-12-29 17:19:00.96725+00');
INSERT INTO laneway.job_steps VALUES ('second', 1, '89814a4b-a9d8-4a67-a4e3-da3b412348d4', 0, '{"job": "second", "keys": 0, "state": "active", "counts": {}, "reason": null, "sequence": 2}', '2026-12-29 17:19:00.977625+00');
INSERT INTO laneway.job_steps VALUES ('second', 2, 'dfcc9c79-97f6-4730-acca-4e2a97bd833e', 0, '{"job": "second", "keys": 0, "state": "active", "counts": {}, "reason": null, "sequence": 3}', '2026-12-29 17:19:01.049914+00');
INSERT INTO laneway.job_steps VALUES ('second', 3, '603e4b9d-d2d5-4a00-aefd-b5b9955053a9', 2, '{"job": "second", "keys": 2, "state": "active", "counts": {}, "reason": null, "sequence": 4}', '2026-12-29 17:19:01.067061+00');
INSERT INTO laneway.job_steps VALUES ('second', 4, '7bad65d2-3080-4fbd-9cf7-8d54531dda85', 6, '{"job": "second", "keys": 6, "state": "active", "counts": {"written": 1}, "reason": null, "sequence": 5}', '2026-12-29 17:19:01.165398+00');
INSERT INTO laneway.job_steps VALUES ('second', 5, 'ef8d6a6d-6beb-4f64-bba1-27f501b4e6ff', 2, '{"job": "second", "keys": 2, "state": "active", "counts": {"written": 1}, "reason": null, "sequence": 6}', '2026-12-29 17:19:01.194161+00');
INSERT INTO laneway.job_steps VALUES ('second', 6, 'c22c96ac-c235-4a1b-a9ab-b8b09028499e', 1, '{"job": "second", "keys": 1, "state": "active", "counts": {}, "reason": null, "sequence": 7}', '2026-12-29 17:19:01.208795+00');
INSERT INTO laneway.job_steps VALUES ('second', 7, '5b41d576-6766-489a-8f63-98480e1a5286', 0, '{"job": "second", "keys": 0, "state": "active", "counts": {}, "reason": null, "sequence": 8}', '2026-12-29 17:19:01.21759+00');
INSERT INTO laneway.job_steps VALUES ('second', 8, '32dc74da-aa7f-46cd-9fbf-7daeaacb88a9', 0, '{"job": "second", "keys": 0, "state": "completed", "counts": {}, "reason": null, "sequence": 9}', '2026-12-29 17:19:01.229677+00');
INSERT INTO laneway.job_steps VALUES ('fill', 0, 'first', 4, '{"job": "fill", "keys": 4, "state": "active", "counts": {"written": 4}, "reason": null, "sequence": 1}', '2026-12-29 17:19:03.190399+00');
INSERT INTO laneway.job_steps VALUES ('compare', 0, 'first', 4, '{"job": "compare", "keys": 4, "state": "active", "counts": {"equal": 4}, "reason": null, "sequence": 1}', '2026-12-29 17:19:03.245246+00');


INSERT INTO laneway.jobs VALUES ('second', '9e945071-d6bd-4b2b-96bf-5cc0bb80e117', 1, 'backfill', '{"target":"cache"}', '{"the list of the target''s types":["order","note"],"the table of ''order''":"c539622153606fbe73fb345af468de191e71bfc6fac44cfd947e59d33cb55f4d"}', '{"counts":{"written":12},"cursor":{"after":null,"busy":[],"keys":21,"listed":0,"replayed":true,"scanned":false,"stretch":{"at":{"0":2,"1":6,"2":2,"3":1},"ends":{"0":2,"1":6,"2":2,"3":1},"round":1,"sent":true,"topic":"jUsPgZoxRqm0QZsESpvBIQ"},"table":1},"keys":21,"notes":[],"total":21}', 9, '306099bf8f02709adecfbeff36fa6adbad508c7f06480972fcca8c9bb4bd87ae', 'completed', NULL, false, NULL, 'root@vm', '2026-12-29 17:19:00.779846+00', '2026-12-29 17:19:01.229323+00');
INSERT INTO laneway.jobs VALUES ('first', '6195a98d-391a-4305-bc18-5e4d1540e106', 1, 'backfill', '{"target":"reporting"}', '{"the list of the target''s types":["order"],"the table of ''order''":"c539622153606fbe73fb345af468de191e71bfc6fac44cfd947e59d33cb55f4d"}', '{"counts":{"written":10},"cursor":{"after":null,"busy":[],"keys":10,"listed":0,"replayed":false,"scanned":false,"stretch":null,"table":1},"keys":10,"notes":[],"total":10}', 3, '550ff9bb492ffcfd211e10775be7a790df99a055822a7574df2b94575c550501', 'completed', NULL, false, NULL, 'root@vm', '2026-12-29 17:18:59.128311+00', '2026-12-29 17:18:59.693858+00');
INSERT INTO laneway.jobs VALUES ('fill', '07830bce-8399-4254-aa28-1ae6e53b4c9f', 1, 'backfill', '{"target":"cache","type":"order"}', '{"the list of the target''s types":["order"],"the table of ''order''":"c539622153606fbe73fb345af468de191e71bfc6fac44cfd947e59d33cb55f4d"}', '{"counts":{"written":4},"cursor":{"after":{"id":"4"},"busy":[],"keys":4,"listed":0,"replayed":false,"scanned":false,"stretch":null,"table":0},"keys":4,"notes":[],"total":750}', 1, 'ad6529582ea9d15a202ddce1ddcb02f9a933c62a1a7a61d2c60b305a7a491f92', 'active', NULL, false, NULL, NULL, '2026-12-29 17:19:02.305711+00', '2026-12-29 17:19:03.189938+00');
INSERT INTO laneway.jobs VALUES ('compare', '57d804f2-2e85-4c7c-9f45-d4421221cb8e', 1, 'verify', '{"target":"cache"}', '{"the table of ''order''":"c539622153606fbe73fb345af468de191e71bfc6fac44cfd947e59d33cb55f4d","what the target stores":{"types":"a16dc9079ed434cd7bd44f6b2a5f187a","types.note.key":"fc949a4dac6b077d1c847c8706688fbb","types.order.table":"7fb787095eccedccb6c47c15f83bcb5b"}}', '{"counts":{"equal":4},"cursor":{"after":{"id":"4"},"listed":{},"percent":null,"table":0,"taken":4},"keys":4,"notes":["not compared, for want of a table: ''note''"],"total":1500}', 1, 'aa62c57e5a00134bd72722901ad4ee50a67a34df0525c407ffc4cdfd84db9b8b', 'active', NULL, false, NULL, NULL, '2026-12-29 17:19:02.801719+00', '2026-12-29 17:19:03.244767+00');


INSERT INTO laneway.lanes OVERRIDING SYSTEM VALUE VALUES (1, 2, 0, 'ba15af39-2266-d47c-fe46-d1aabdea1b97', 'customer:11', 3035281439, 1, NULL, '2026-12-29 17:19:01.32266+00');


INSERT INTO laneway.migrations VALUES ('outbox', 1, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 2, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 3, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 4, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 5, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 6, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 7, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 8, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('outbox', 9, '2026-12-29 17:18:55.943722+00');
INSERT INTO laneway.migrations VALUES ('ledger', 1, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 2, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 3, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 4, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 5, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 6, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 7, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 8, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 9, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 10, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 11, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('ledger', 12, '2026-12-29 17:18:56.150638+00');
INSERT INTO laneway.migrations VALUES ('job store', 1, '2026-12-29 17:18:56.302449+00');
INSERT INTO laneway.migrations VALUES ('job store', 2, '2026-12-29 17:18:56.302449+00');


INSERT INTO laneway.outbox VALUES (1798564736958607, 'ece55c05-95a7-47e1-853a-9f0345cace67', '1.0', '2026-12-29T17:19:06.365544Z', 'order', '{"id":13}', 'upsert', 'customer:13', NULL, NULL, NULL, NULL, '', '{"id":13,"customer_id":13,"status":"new","total":13}');


INSERT INTO laneway.owners VALUES (1, 0, 1, 0, 0, 'jUsPgZoxRqm0QZsESpvBIQ', 3, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.555361+00', '-infinity', false, '-infinity');
INSERT INTO laneway.owners VALUES (1, 1, 1, 0, 0, 'jUsPgZoxRqm0QZsESpvBIQ', 6, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.555361+00', '-infinity', false, '-infinity');
INSERT INTO laneway.owners VALUES (1, 2, 1, 0, 0, 'jUsPgZoxRqm0QZsESpvBIQ', 2, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.555361+00', '-infinity', false, '-infinity');
INSERT INTO laneway.owners VALUES (1, 3, 1, 0, 0, 'jUsPgZoxRqm0QZsESpvBIQ', 1, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.555361+00', '-infinity', false, '-infinity');
INSERT INTO laneway.owners VALUES (2, 0, 1, 1, 1, 'jUsPgZoxRqm0QZsESpvBIQ', 3, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.641864+00', '-infinity', false, '-infinity');
INSERT INTO laneway.owners VALUES (2, 1, 1, 0, 0, 'jUsPgZoxRqm0QZsESpvBIQ', 6, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.641864+00', '-infinity', false, '-infinity');
INSERT INTO laneway.owners VALUES (2, 2, 1, 0, 0, 'jUsPgZoxRqm0QZsESpvBIQ', 2, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.641864+00', '-infinity', false, '-infinity');
INSERT INTO laneway.owners VALUES (2, 3, 1, 0, 0, 'jUsPgZoxRqm0QZsESpvBIQ', 1, 'vm:26231', 'stopped', NULL, '2026-12-29 17:19:03.641864+00', '-infinity', false, '-infinity');


INSERT INTO laneway.relay VALUES (true, 'builtin', NULL, 26630, '2026-12-29 17:19:06.009086+00', NULL, NULL, NULL, '1798563050.232341 base/109104/109214');


INSERT INTO laneway.relayed VALUES ('jUsPgZoxRqm0QZsESpvBIQ', 2, 2, 1798564736958563);
INSERT INTO laneway.relayed VALUES ('jUsPgZoxRqm0QZsESpvBIQ', 3, 1, 1798564736958563);
INSERT INTO laneway.relayed VALUES ('jUsPgZoxRqm0QZsESpvBIQ', 0, 3, 1798564736958586);
INSERT INTO laneway.relayed VALUES ('jUsPgZoxRqm0QZsESpvBIQ', 1, 7, 1798564736958606);


INSERT INTO laneway.reprojections VALUES ('6195a98d-391a-4305-bc18-5e4d1540e106', 'reporting', '{"sink": "9013937215d40c439ac900d9053e2c33", "table": "934f5b76fcfae15198aaccc9c051b85b", "types": "3a3119cb811187bd3830b295da05d0ce", "types.order.table": "7fb787095eccedccb6c47c15f83bcb5b"}');
INSERT INTO laneway.reprojections VALUES ('9e945071-d6bd-4b2b-96bf-5cc0bb80e117', 'cache', '{"key": "e3800ab1353e028eb18dc0957b7ceb72", "sink": "da37cc812426ff3577db8f89bfd5d7fa", "types": "a16dc9079ed434cd7bd44f6b2a5f187a", "types.note.key": "fc949a4dac6b077d1c847c8706688fbb", "types.order.table": "7fb787095eccedccb6c47c15f83bcb5b"}');


INSERT INTO laneway.targets OVERRIDING SYSTEM VALUE VALUES (1, 'released', 'cache', true, 4, NULL);
INSERT INTO laneway.targets OVERRIDING SYSTEM VALUE VALUES (2, 'released', 'reporting', true, 4, NULL);


INSERT INTO laneway.types VALUES ('order', 'order', '{"table": "public.orders", "link_key": "customer:{customer_id}"}', '{id}', NULL, '{customer:,""}', '{customer_id}', NULL, 'public.orders', '{"id": 1, "customer_id": 2}', 109106);
INSERT INTO laneway.types VALUES ('note', 'note', '{"key": ["id"]}', '{id}', NULL, NULL, NULL, NULL, NULL, NULL, NULL);


INSERT INTO public.orders VALUES (1, 1, 'before', 1);
INSERT INTO public.orders VALUES (2, 2, 'new', 2);
INSERT INTO public.orders VALUES (3, 3, 'new', 3);
INSERT INTO public.orders VALUES (4, 4, 'new', 4);
INSERT INTO public.orders VALUES (5, 5, 'new', 5);
INSERT INTO public.orders VALUES (6, 6, 'new', 6);
INSERT INTO public.orders VALUES (7, 7, 'new', 7);
INSERT INTO public.orders VALUES (8, 8, 'new', 8);
INSERT INTO public.orders VALUES (9, 9, 'new', 9);
INSERT INTO public.orders VALUES (10, 10, 'new', 10);
INSERT INTO public.orders VALUES (11, 11, 'new', -1);
INSERT INTO public.orders VALUES (12, 12, 'new', 12);
INSERT INTO public.orders VALUES (13, 13, 'new', 13);


SELECT pg_catalog.setval('laneway.commands_id_seq', 2, true);


SELECT pg_catalog.setval('laneway.dead_letters_id_seq', 1, true);


SELECT pg_catalog.setval('laneway.dirty_id_seq', 1, false);


SELECT pg_catalog.setval('laneway.forgotten_id_seq', 1, false);


SELECT pg_catalog.setval('laneway.held_id_seq', 1, true);


SELECT pg_catalog.setval('laneway.lanes_id_seq', 1, true);


SELECT pg_catalog.setval('laneway.last_server', -7693860544723998420, true);


SELECT pg_catalog.setval('laneway.results_id_seq', 1, false);


SELECT pg_catalog.setval('laneway.targets_id_seq', 2, true);


SELECT pg_catalog.setval('laneway.versions', 1798564736958607, true);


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


ALTER TABLE ONLY laneway.dirty
    ADD CONSTRAINT dirty_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.echoes
    ADD CONSTRAINT echoes_pkey PRIMARY KEY (version);


ALTER TABLE ONLY laneway.effect_targets
    ADD CONSTRAINT effect_targets_pkey PRIMARY KEY (target_id);


ALTER TABLE ONLY laneway.fingerprints
    ADD CONSTRAINT fingerprints_pkey PRIMARY KEY (target);


ALTER TABLE ONLY laneway.forgotten
    ADD CONSTRAINT forgotten_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.handed
    ADD CONSTRAINT handed_pkey PRIMARY KEY (job, record);


ALTER TABLE ONLY laneway.heartbeat
    ADD CONSTRAINT heartbeat_pkey PRIMARY KEY (singleton);


ALTER TABLE ONLY laneway.held
    ADD CONSTRAINT held_pkey PRIMARY KEY (lane_id, id);


ALTER TABLE ONLY laneway.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (tenant, key);


ALTER TABLE ONLY laneway.job_commands
    ADD CONSTRAINT job_commands_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.job_examples
    ADD CONSTRAINT job_examples_pkey PRIMARY KEY (job, problem, record);


ALTER TABLE ONLY laneway.job_steps
    ADD CONSTRAINT job_steps_job_key_key UNIQUE (job, key);


ALTER TABLE ONLY laneway.job_steps
    ADD CONSTRAINT job_steps_pkey PRIMARY KEY (job, sequence);


ALTER TABLE ONLY laneway.jobs_begun
    ADD CONSTRAINT jobs_begun_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.jobs
    ADD CONSTRAINT jobs_uid_key UNIQUE (uid);


ALTER TABLE ONLY laneway.lane_locks
    ADD CONSTRAINT lane_locks_pkey PRIMARY KEY (lane);


ALTER TABLE ONLY laneway.lanes
    ADD CONSTRAINT lanes_digest_target_id_partition_key UNIQUE (digest, target_id, partition);


ALTER TABLE ONLY laneway.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.large_values
    ADD CONSTRAINT large_values_pkey PRIMARY KEY (target_id, lane, "position");


ALTER TABLE ONLY laneway.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (record, target_id);


ALTER TABLE ONLY laneway.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (component, version);


ALTER TABLE ONLY laneway.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (version);


ALTER TABLE ONLY laneway.owners
    ADD CONSTRAINT owners_pkey PRIMARY KEY (target_id, partition);


ALTER TABLE ONLY laneway.queries
    ADD CONSTRAINT queries_pkey PRIMARY KEY (type);


ALTER TABLE ONLY laneway.reconciler
    ADD CONSTRAINT reconciler_pkey PRIMARY KEY (target);


ALTER TABLE ONLY laneway.relay
    ADD CONSTRAINT relay_pkey PRIMARY KEY (singleton);


ALTER TABLE ONLY laneway.relayed
    ADD CONSTRAINT relayed_pkey PRIMARY KEY (topic_id, partition);


ALTER TABLE ONLY laneway.reprojections
    ADD CONSTRAINT reprojections_pkey PRIMARY KEY (job);


ALTER TABLE ONLY laneway.results
    ADD CONSTRAINT results_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.routes
    ADD CONSTRAINT routes_pkey PRIMARY KEY (type, route);


ALTER TABLE ONLY laneway.targets
    ADD CONSTRAINT targets_deployment_name_key UNIQUE (deployment, name);


ALTER TABLE ONLY laneway.targets
    ADD CONSTRAINT targets_pkey PRIMARY KEY (id);


ALTER TABLE ONLY laneway.types
    ADD CONSTRAINT types_pkey PRIMARY KEY (folded);


ALTER TABLE ONLY laneway.unsent
    ADD CONSTRAINT unsent_pkey PRIMARY KEY (record);


ALTER TABLE ONLY laneway.waits
    ADD CONSTRAINT waits_pkey PRIMARY KEY (record, target_id, version);


ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);


CREATE INDEX commands_deployment_finished_at_idx ON laneway.commands USING btree (deployment, finished_at);


CREATE INDEX commands_deployment_id_idx ON laneway.commands USING btree (deployment, id);


CREATE INDEX dead_letters_event_target_id_idx ON laneway.dead_letters USING btree (event, target_id) WHERE (status = ANY (ARRAY['discarded'::text, 'healed'::text]));


CREATE INDEX dead_letters_id_idx ON laneway.dead_letters USING btree (id) WHERE (publish_at IS NOT NULL);


CREATE INDEX dead_letters_id_idx1 ON laneway.dead_letters USING btree (id) WHERE (notice_at IS NOT NULL);


CREATE INDEX dead_letters_resolved_at_idx ON laneway.dead_letters USING btree (resolved_at) WHERE (resolved_at IS NOT NULL);


CREATE INDEX dead_letters_target_id_id_idx ON laneway.dead_letters USING btree (target_id, id) WHERE (status = 'dead'::text);


CREATE INDEX dead_letters_target_id_id_idx1 ON laneway.dead_letters USING btree (target_id, id) WHERE (status = 'discarded'::text);


CREATE INDEX dead_letters_version_idx ON laneway.dead_letters USING btree (version) WHERE (status = 'discarded'::text);


CREATE INDEX dirty_jsonb_hash_idx ON laneway.dirty USING btree (jsonb_hash(key)) WHERE (route <> 'root'::text);


CREATE INDEX dirty_type_route_due_idx ON laneway.dirty USING btree (type, route, due);


CREATE INDEX echoes_created_at_idx ON laneway.echoes USING btree (created_at);


CREATE UNIQUE INDEX forgotten_md5_idx ON laneway.forgotten USING btree (md5(((type || subject) || COALESCE(tenant, ''::text))));


CREATE UNIQUE INDEX held_event_expr_idx ON laneway.held USING btree (event, ((lane_id + 0)));


CREATE INDEX held_record_expr_due_at_id_idx ON laneway.held USING btree (record, ((lane_id + 0)), due_at, id DESC) WHERE (record IS NOT NULL);


CREATE INDEX held_version_idx ON laneway.held USING btree (version);


CREATE INDEX idempotency_keys_created_at_idx ON laneway.idempotency_keys USING btree (created_at);


CREATE INDEX job_commands_received_at_idx ON laneway.job_commands USING btree (received_at);


CREATE INDEX lanes_target_id_due_at_idx ON laneway.lanes USING btree (target_id, due_at) WHERE (due_at IS NOT NULL);


CREATE INDEX large_values_drop_at_idx ON laneway.large_values USING btree (drop_at) WHERE (drop_at IS NOT NULL);


CREATE UNIQUE INDEX links_remote_id_expr_type_tenant_idx ON laneway.links USING btree (remote_id, ((target_id + 0)), type, tenant) WHERE (remote_id IS NOT NULL);


CREATE INDEX results_record_expr_idx ON laneway.results USING btree (record, ((id + 0)));


CREATE INDEX results_target_id_route_due_at_idx ON laneway.results USING btree (target_id, route, due_at);


CREATE INDEX waits_expr_idx ON laneway.waits USING btree (((target_id + 0))) WHERE look;


CREATE INDEX waits_needs_record_idx ON laneway.waits USING btree (needs_record);


CREATE TRIGGER name_doubt BEFORE INSERT ON laneway.dead_letters FOR EACH ROW WHEN ((new.error_code <> ALL (ARRAY['uncertain'::text, 'link_conflict'::text]))) EXECUTE FUNCTION laneway.dead_letters_name_doubt();


CREATE TRIGGER note_heir BEFORE UPDATE OF epoch ON laneway.owners FOR EACH ROW WHEN ((old.state <> 'stopped'::text)) EXECUTE FUNCTION laneway.owners_note_heir();


CREATE TRIGGER owe_notice BEFORE UPDATE OF status ON laneway.dead_letters FOR EACH ROW WHEN (((old.status = 'dead'::text) AND (new.status <> 'dead'::text))) EXECUTE FUNCTION laneway.dead_letters_owe_notice();


CREATE TRIGGER refuse_former_name BEFORE INSERT ON laneway.targets FOR EACH ROW EXECUTE FUNCTION laneway.targets_refuse_former_name();


CREATE TRIGGER laneway_order_ecf805d5_delete AFTER DELETE ON public.orders REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();


CREATE TRIGGER laneway_order_ecf805d5_insert AFTER INSERT ON public.orders REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();


CREATE TRIGGER laneway_order_ecf805d5_truncate BEFORE TRUNCATE ON public.orders FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();


CREATE TRIGGER laneway_order_ecf805d5_update AFTER UPDATE ON public.orders REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION laneway.capture_order_ecf805d5();


ALTER TABLE ONLY laneway.command_pages
    ADD CONSTRAINT command_pages_command_fkey FOREIGN KEY (command) REFERENCES laneway.commands(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.dead_letters
    ADD CONSTRAINT dead_letters_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.echoes
    ADD CONSTRAINT echoes_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.effect_targets
    ADD CONSTRAINT effect_targets_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.held
    ADD CONSTRAINT held_lane_id_fkey FOREIGN KEY (lane_id) REFERENCES laneway.lanes(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.job_examples
    ADD CONSTRAINT job_examples_job_fkey FOREIGN KEY (job) REFERENCES laneway.jobs(uid) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.job_steps
    ADD CONSTRAINT job_steps_job_fkey FOREIGN KEY (job) REFERENCES laneway.jobs(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.lanes
    ADD CONSTRAINT lanes_target_id_partition_fkey FOREIGN KEY (target_id, partition) REFERENCES laneway.owners(target_id, partition) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.large_values
    ADD CONSTRAINT large_values_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.links
    ADD CONSTRAINT links_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.owners
    ADD CONSTRAINT owners_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.reprojections
    ADD CONSTRAINT reprojections_job_fkey FOREIGN KEY (job) REFERENCES laneway.jobs(uid) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.results
    ADD CONSTRAINT results_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


ALTER TABLE ONLY laneway.waits
    ADD CONSTRAINT waits_target_id_fkey FOREIGN KEY (target_id) REFERENCES laneway.targets(id) ON DELETE CASCADE;


