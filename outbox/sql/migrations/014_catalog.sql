-- Much changes a table's rows without firing a trigger. The catalog shows it, against a snapshot that is kept here.

CREATE TABLE @schema@.watched (
    label text PRIMARY KEY,  -- in the names of its triggers
    type text NOT NULL,      -- in lower case
    schema_name name NOT NULL,  -- Whichever table has this name is the one that is meant.
    table_name name NOT NULL,
    relation regclass,  -- The table of the snapshot. A restore changes its oid here, and not there.
    had_rows boolean NOT NULL,  -- when its capture began
    views text[] NOT NULL DEFAULT '{}',  -- those that a joined type's query reads
    snapshot jsonb,  -- null until the first look
    digest text,
    used integer[],  -- the columns that the type's records are made of
    partitions oid[] NOT NULL DEFAULT '{}',
    regions jsonb NOT NULL DEFAULT '{}',  -- The condition of each partition, which cannot be asked once it is gone.
    mend_at timestamptz  -- when to try again to install what is missing
);

-- What a trigger leaves for the next look. It has no constraint, so a writer can neither wait nor fail here.
CREATE TABLE @schema@.remarks (
    label text NOT NULL,
    relation oid NOT NULL,
    place tid,    -- A captured row in a partition that no look has seen. Any other row came with the partition.
    failure text  -- Or else why a write was not captured in full.
) WITH (vacuum_truncate = false);

-- `snapshots.py` describes the result. This locks no table, and gives the same to whichever role asks.
CREATE FUNCTION @schema@.snapshot_of(w @schema@.watched) RETURNS jsonb LANGUAGE plpgsql STABLE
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
                EXISTS (SELECT FROM pg_inherits WHERE inhrelid = root), ARRAY(
                    SELECT indexrelid FROM pg_index WHERE indrelid = root AND indisunique AND indisvalid ORDER BY 1)),
            'views', views,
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

-- There is no snapshot from before this migration, but triggers that are missing now were missing then.
INSERT INTO @schema@.evidence (type, cause, detail)
SELECT DISTINCT type, 'triggers', 'a table or a partition lacked its triggers before the upgrade'
FROM (
    SELECT folded, relation FROM @schema@.types WHERE relation IS NOT NULL
    UNION SELECT type, relation FROM @schema@.routes
) AS captured (type, relation), LATERAL (
    SELECT relation UNION SELECT inhrelid FROM pg_inherits WHERE pg_partition_root(inhrelid) = relation
) AS members (member)
WHERE 4 > (
    SELECT count(*) FROM pg_trigger
    WHERE tgrelid = member AND tgenabled IN ('O', 'A') AND starts_with(tgname, 'laneway_' || left(type, 30) || '_'))
ON CONFLICT DO NOTHING;
