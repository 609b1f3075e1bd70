-- Much changes a table's rows without firing a trigger. The catalog shows it, against the snapshot in `watched`.

-- `snapshots.py` describes the result. This locks no table, and gives the same to whichever role asks.
CREATE OR REPLACE FUNCTION @schema@.table_snapshot(w @schema@.watched) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    root constant oid := coalesce((
        SELECT c.oid FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid
        WHERE (nspname, relname) = (w.schema_name, w.table_name) AND relkind IN ('r', 'p')
    ), w.relation);
    words jsonb;
    views jsonb := '{}';
    kind @schema@.types;
    stream jsonb;
BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = root AND atttypid >= 16384) THEN
        WITH RECURSIVE layers (number, type) AS (  -- The users' own types, and those that they are made of.
            SELECT attnum, atttypid FROM pg_attribute WHERE attrelid = root AND attnum > 0 AND atttypid >= 16384
            UNION
            SELECT number, part FROM layers JOIN pg_type t ON t.oid = layers.type, LATERAL (
                SELECT typbasetype UNION ALL SELECT typelem
                UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid) AND typtype <> 'e'
                UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
            ) AS parts (part) WHERE part >= 16384
        )
        SELECT jsonb_object_agg(number, spelling) INTO words FROM (
            SELECT number, jsonb_object_agg(id, word) FROM layers JOIN pg_type t ON t.oid = layers.type, LATERAL (
                SELECT e.oid, enumlabel::text FROM pg_enum e WHERE enumtypid = t.oid
                UNION ALL
                SELECT t.oid, string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 HAVING count(*) > 0
            ) AS spelt (id, word) GROUP BY number
        ) AS columns (number, spelling);
    END IF;
    IF w.views <> '{}' THEN
        SELECT jsonb_object_agg(name, coalesce(v.xmin::text, '')) INTO views
        FROM unnest(w.views) AS name LEFT JOIN pg_rewrite v ON rulename = '_RETURN' AND ev_class = (
            SELECT c.oid FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid
            WHERE (nspname, relname) = ((parse_ident(name))[1]::name, (parse_ident(name))[2]::name));
    END IF;
    IF w.streamed THEN
        SELECT * INTO kind FROM @schema@.types WHERE folded = w.type;
        kind.relation := root;
        stream := jsonb_build_array(@schema@.stream_entry(root), @schema@.stream_obstacle(kind));
    END IF;
    RETURN (
        WITH RECURSIVE tree (oid, attached) AS (
            SELECT root, ''
            UNION ALL
            SELECT inhrelid, i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = tree.oid
            WHERE NOT inhdetachpending
        )
        SELECT jsonb_build_object(
            'oid', root::bigint,
            'partitioned', r.relkind = 'p',
            'standing', concat_ws(
                ' ', has_table_privilege(us.oid, root, 'SELECT'), has_schema_privilege(us.oid, r.relnamespace, 'USAGE'),
                r.relrowsecurity, r.relforcerowsecurity, r.relrowsecurity AND (us.rolbypassrls OR us.rolsuper),
                CASE r.relkind WHEN 'p' THEN r.relowner END, EXISTS (SELECT FROM pg_inherits WHERE inhrelid = root), ARRAY(
                    SELECT indexrelid FROM pg_index WHERE indrelid = root AND indisunique AND indisvalid ORDER BY 1)),
            'views', views,
            'stream', stream,
            'columns', (
                SELECT coalesce(jsonb_object_agg(attnum, jsonb_build_array(
                    attname, atttypid::bigint, a.xmin, atthasmissing, attidentity <> '', CASE WHEN atthasdef THEN (
                        SELECT oid::bigint FROM pg_attrdef WHERE (adrelid, adnum) = (root, attnum)) END,
                    attgenerated <> '', words -> attnum::text)), '{}')
                FROM pg_attribute a WHERE attrelid = root AND attnum > 0 AND NOT attisdropped),
            'members', (
                SELECT jsonb_object_agg(c.oid, jsonb_build_array(
                    format('%s.%I', c.relnamespace::regnamespace, c.relname), c.relfilenode::bigint, attached,
                    CASE WHEN c.relpersistence = 'u' THEN extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())
                        || ' ' || extract(epoch FROM pg_postmaster_start_time()) END,
                    pg_has_role(us.oid, c.relowner, 'USAGE'), has_table_privilege(us.oid, c.oid, 'TRIGGER'), (
                        SELECT coalesce(jsonb_object_agg(
                            substr(tgname, length(w.label) + 10), jsonb_build_array(tgenabled, t.xmin)), '{}')
                        FROM pg_trigger t WHERE tgrelid = c.oid AND starts_with(tgname, 'laneway_' || w.label || '_'))))
                FROM tree JOIN pg_class c ON c.oid = tree.oid))
        FROM pg_class r, pg_roles us
        WHERE r.oid = root AND us.oid = (SELECT relowner FROM pg_class WHERE oid = '@schema@.watched'::regclass)
    );
END $$;

-- A new partition gets a copy of its table's row trigger, for which whoever adds it must be allowed the function.
CREATE OR REPLACE PROCEDURE @schema@.allow_new_partitions(relation regclass, trigger_function regproc)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner constant regrole := (SELECT relowner FROM pg_class WHERE oid = relation AND relkind = 'p');
BEGIN
    IF owner IS NOT NULL THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s() TO %s', trigger_function, owner);
    END IF;
END $$;
