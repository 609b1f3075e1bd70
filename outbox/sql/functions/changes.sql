-- What a write did to a record. `wal/history.py` says the same of the WAL's changes.
--
-- `change` is insert, update or delete, or snapshot for an event that only restates a record.
-- `changed` is the JSON list of the fields that an update changed.
-- `old_values` is a JSON object, for a type that asks: of the fields that an update changed, or of a deleted row.
-- It is JSON's null where the values cannot be sent.
--
-- The SQL text is about three rows whose columns are called c1, c2 and so on, by number: `was` before the write,
-- `wrote` after it, and `o` as the table has it now.

-- The stored columns that each field's value comes from. A virtual column is never computed for a row as it was,
-- where it may raise. It counts as changed with the columns that it reads, and has no old value.
CREATE OR REPLACE FUNCTION @schema@.compared_columns(kind @schema@.types)
RETURNS TABLE (n bigint, field text, number integer, name name, type oid, has_old boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT f.n, f.field, coalesce(d.refobjsubid, c.number),
        coalesce(@schema@.column_name(kind.relation, d.refobjsubid), c.name), a.atttypid,
        a.attgenerated IS DISTINCT FROM 'v'
            AND (kind.declared -> 'old_values' = 'true' OR kind.declared -> 'old_values' ? f.field) IS TRUE
    FROM @schema@.fields_of(kind) f JOIN @schema@.columns_of(kind.relation) c ON c.name = f.name
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (kind.relation, c.number)
    LEFT JOIN pg_attrdef e ON (e.adrelid, e.adnum, a.attgenerated) = (kind.relation, c.number, 'v')
    LEFT JOIN pg_depend d ON (d.classid, d.objid, d.refclassid, d.refobjid)
        = ('pg_attrdef'::regclass, e.oid, 'pg_class'::regclass, kind.relation) AND d.refobjsubid > 0
        AND d.refobjsubid <> c.number
    WHERE a.attgenerated IS DISTINCT FROM 'v' OR d.refobjsubid IS NOT NULL;
END;

-- The end of a select list: those columns of a row called r, or nulls in their place.
CREATE OR REPLACE FUNCTION @schema@.carried_sql(kind @schema@.types, readable boolean DEFAULT true) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT coalesce(string_agg(
        format(', %s AS c%s', CASE WHEN readable THEN 'r.' || quote_ident(name) ELSE 'NULL::text' END, number),
        '' ORDER BY number), '')
    FROM (SELECT DISTINCT number, name FROM @schema@.compared_columns(kind)) each
);

-- Values are compared as they are stored, which needs no operator and cannot fail. If a later write may have
-- `overtaken` this one, a field that it changed again is left to that write's event.
CREATE OR REPLACE FUNCTION @schema@.differs_sql(number integer, overtaken boolean) RETURNS text LANGUAGE sql STABLE
RETURN format('NOT record_image_eq(ROW(was.c%1$s), ROW(wrote.c%1$s))'
    || CASE WHEN overtaken THEN ' AND record_image_eq(ROW(wrote.c%1$s), ROW(o.c%1$s))' ELSE '' END, number);

-- Of a type whose fields an earlier release did not pin, nothing is known.
CREATE OR REPLACE FUNCTION @schema@.changed_sql(kind @schema@.types, overtaken boolean) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((
    SELECT '''['' || array_to_string(ARRAY[' || string_agg(item, ', ' ORDER BY n) || '], '','') || '']'''
    FROM (
        SELECT n, format('CASE WHEN %s THEN %L END',
            string_agg(@schema@.differs_sql(number, overtaken), ' OR ' ORDER BY number), to_json(field))
        FROM @schema@.compared_columns(kind) GROUP BY n, field
    ) items (n, item)
), 'NULL::text');

-- Null if it is too large, for Postgres or for any event.
CREATE OR REPLACE FUNCTION @schema@.try_json(value anyelement) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    made text;
BEGIN
    made := to_json(value);
    RETURN CASE WHEN octet_length(made) <= (SELECT max_event_bytes FROM @schema@.deployment) THEN made END;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR internal_error OR out_of_memory THEN
    RETURN NULL;
END $$;

-- Each value is spelt as a payload spells it. For a deleted row, `overtaken` is null.
CREATE OR REPLACE FUNCTION @schema@.old_values_sql(kind @schema@.types, overtaken boolean) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce((
    SELECT 'coalesce(''{'' || substr(' || string_agg(format(
        'CASE WHEN %1$s THEN %2$L || CASE WHEN pg_column_size(%3$s) > 100000 THEN @schema@.try_json(%4$s)'
        ' ELSE coalesce(to_json(%4$s)::text, ''null'') END ELSE '''' END',
        CASE WHEN overtaken IS NULL THEN 'true' ELSE @schema@.differs_sql(number, overtaken) END,
        ',' || to_json(field)::text || ':', value,
        CASE WHEN field = ANY (kind.key || kind.tenant) THEN value ELSE @schema@.sent_sql(value, type) END
    ), ' || ' ORDER BY n) || ', 2) || ''}'', ''null'')'
    FROM @schema@.compared_columns(kind), format('was.c%s', number) AS value WHERE has_old AND kind.declared ? 'old_values'
), 'NULL::text');

-- Adds the three columns to `changes`, a query of `changes_sql` over these `sources` of a trigger.
--
-- A write tells of itself once, even where a later one has overtaken it and the payload is that one's. If the
-- record is not as this write left it, present or gone, the event only restates it.
CREATE OR REPLACE FUNCTION @schema@.history_sql(kind @schema@.types, changes text, operation text, sources text[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- A cascade can come back to a row, and then names its record more than once. A FULL JOIN is never a nested loop,
    -- which a plan that was cached for a few rows would be.
    side constant text := $side$
        FULL JOIN (
            SELECT DISTINCT ON (lane) *, count(*) OVER (PARTITION BY lane) AS times
            FROM (SELECT %s AS lane, row_number() OVER () AS place %s FROM %s) each ORDER BY lane, place %s
        ) %s ON %5$s.lane = o.own_lane$side$;
    joins text := '';
    gained text := CASE operation WHEN 'INSERT' THEN '1' ELSE '-1' END;
    changed text := 'NULL::text';
    before_update text := 'NULL::text';
    before_delete text := 'NULL::text';
    lane text;
    carried text;
BEGIN
    IF operation = 'UPDATE' OR operation <> 'INSERT' AND kind.declared ? 'old_values' THEN
        SELECT @schema@.own_lane_sql(kind), @schema@.carried_sql(kind) INTO lane, carried;
        joins := format(side, lane, carried, sources[1], 'ASC', 'was');
    END IF;
    IF operation = 'UPDATE' THEN
        joins := joins || format(side, lane, carried, sources[2], 'DESC', 'wrote');
        gained := 'coalesce(wrote.times, 0) - coalesce(was.times, 0)';
        changed := @schema@.changed_sql(kind, true);
    END IF;
    IF operation <> 'INSERT' AND kind.declared ? 'old_values' THEN
        before_delete := @schema@.old_values_sql(kind, NULL);
        before_update := CASE operation WHEN 'UPDATE' THEN @schema@.old_values_sql(kind, true) ELSE before_update END;
    END IF;
    RETURN format($query$
        SELECT o.subject, o.tenant, o.own_lane, o.link_key, o.deleted, o.payload, %1$s,
            CASE WHEN o.deleted <> (%2$s < 0) THEN 'snapshot' WHEN o.deleted THEN 'delete'
                WHEN %2$s > 0 THEN 'insert' ELSE 'update' END AS change,
            CASE WHEN %2$s = 0 AND NOT o.deleted AND o.payload <> '' THEN %3$s END AS changed,
            CASE WHEN %2$s = 0 AND NOT o.deleted AND o.payload <> '' THEN %4$s
                WHEN %2$s < 0 AND o.deleted THEN %5$s END AS old_values
        FROM (%6$s OFFSET 0) o %7$s
    $query$,
        (SELECT string_agg('o.k' || n, ', ' ORDER BY n) FROM generate_subscripts(kind.key, 1) AS n),
        gained, changed, before_update, before_delete, changes, joins);
END $$;

-- Null unless it is a W3C one. Whatever a writer has set, this cannot fail.
CREATE OR REPLACE FUNCTION @schema@.writer_trace() RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(current_setting('laneway.traceparent', true)) BETWEEN 55 AND 255
    AND current_setting('laneway.traceparent', true) COLLATE "C" ~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?$'
    THEN current_setting('laneway.traceparent', true) END;

-- A setting is not in the WAL, so the WAL relay is told by a row that only the WAL keeps.
CREATE OR REPLACE FUNCTION @schema@.trace(traceparent text) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    place tid;
BEGIN
    PERFORM set_config('laneway.traceparent', coalesce(left(traceparent, 256), ''), true);
    IF NOT current_setting('transaction_read_only')::boolean AND @schema@.is_stamping() THEN
        INSERT INTO @schema@.signals (id, count, traceparent)
        VALUES (-pg_backend_pid(), 0, coalesce(@schema@.writer_trace(), '')) RETURNING ctid INTO place;
        DELETE FROM @schema@.signals WHERE ctid = place;
    END IF;
END $$;
COMMENT ON FUNCTION @schema@.trace IS 'Gives this transaction''s later captured writes a W3C traceparent.';

GRANT EXECUTE ON FUNCTION @schema@.trace TO PUBLIC;
REVOKE ALL ON FUNCTION @schema@.try_json FROM PUBLIC;
