-- Turns a table's changed rows into events. Capture takes a row as its trigger is given it, and reads it again only
-- where that may be out of date.
--
-- `laneway init` pastes these statements into a trigger function, where their plans are cached. Once the table no
-- longer fits that text, the trigger asks here on every write: slower, but the application's write goes through.

-- Notes that these records get an event, and tells whether the caller has to read them again.
--
-- A trigger's rows are out of date only if a later write, by another trigger, a cascade or a function, has changed
-- them. If that write's trigger is still to come, it has the last word. If not, it has left its records here.
-- `scope` says how long a note counts. Null stands for records that are unknown, or too many to list.
CREATE OR REPLACE FUNCTION @schema@.note_records(note text, scope text, own_lanes bigint[], deleted boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    sign constant text := CASE WHEN deleted THEN ' d' ELSE ' u' END;
    seen text := current_setting(note, true);  -- It rolls back as the events do.
    again boolean := false;
    lane bigint;
BEGIN
    IF seen IS NULL OR NOT starts_with(seen, scope) THEN
        seen := scope;
    ELSIF own_lanes IS NULL OR cardinality(own_lanes) > 1000 THEN
        again := NOT deleted OR strpos(seen, ' u') > 0;
    ELSE
        FOREACH lane IN ARRAY own_lanes LOOP  -- Only an upsert can overtake a delete.
            again := strpos(seen, CASE WHEN deleted THEN 'u' ELSE '' END || '*') > 0
                OR strpos(seen, CASE WHEN deleted THEN 'u' ELSE '' END || lane) > 0;
            EXIT WHEN again;
        END LOOP;
    END IF;
    IF strpos(left(seen, 50), sign || '*') > 0 THEN
        RETURN again;
    ELSIF cardinality(own_lanes) + octet_length(seen) / 22 <= 1000 THEN
        seen := seen || sign || array_to_string(own_lanes, sign);
    ELSE
        seen := concat(
            scope, CASE WHEN NOT deleted OR strpos(seen, ' u') > 0 THEN ' u*' END,
            CASE WHEN deleted OR strpos(seen, ' d') > 0 THEN ' d*' END);
    END IF;
    RETURN set_config(note, seen, true) IS NOT NULL AND again;
END $$;

-- The event of one record, whose payload may have metadata after U+0001. Most statements write one row, and for
-- that events_sql takes longer to start than to run.
CREATE OR REPLACE FUNCTION @schema@.write_event(type text, max_bytes integer, c @schema@.change) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    lane constant text := coalesce(c.link_key, c.own_lane);
    excess constant text := CASE WHEN octet_length(c.payload) > max_bytes THEN octet_length(c.payload) END;
    exact constant text := CASE WHEN excess IS NULL THEN nullif(split_part(c.payload, chr(1), 2), '') END;
    trace constant text := @schema@.writer_trace();
    changed constant text := CASE WHEN octet_length(c.changed) <= 16384 THEN c.changed END;
BEGIN
    IF @schema@.lock_lanes(ARRAY[@schema@.lane_id(c.own_lane), @schema@.lane_id(lane)]) THEN
        INSERT INTO @schema@.outbox (
            version, type, subject, operation, link_key, tenant, oversize, metadata, traceparent, change, changed,
            old_values, extras, payload)
        VALUES (
            @schema@.next_version(), type, CASE WHEN octet_length(c.subject) <= 8192 THEN c.subject ELSE '' END,
            CASE WHEN c.deleted THEN 'delete' ELSE 'upsert' END, lane, left(c.tenant, 256), excess, exact,
            trace, c.change, changed,
            CASE WHEN octet_length(c.payload) + octet_length(c.old_values) > max_bytes THEN 'null' ELSE c.old_values END,
            CASE WHEN c.tenant IS NULL THEN '' ELSE 't' END
                || CASE WHEN excess IS NOT NULL THEN 'o' WHEN exact IS NOT NULL THEN 'm' ELSE '' END
                || CASE WHEN trace IS NULL THEN '' ELSE 'p' END || CASE WHEN c.change IS NULL THEN '' ELSE 'c' END
                || CASE WHEN changed IS NULL THEN '' ELSE 'f' END || CASE WHEN c.old_values IS NULL THEN '' ELSE 'b' END,
            CASE WHEN excess IS NOT NULL THEN '' WHEN exact IS NULL THEN c.payload
                ELSE split_part(c.payload, chr(1), 1) END);
    END IF;
    RETURN true;
END $$;

-- The payload of one row. If Postgres cannot make it, it is empty, and parks its lane.
CREATE OR REPLACE FUNCTION @schema@.try_payload(query text, relation oid, place tid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    payload text;
BEGIN
    EXECUTE query INTO payload USING relation, place;
    RETURN coalesce(payload, '');
EXCEPTION WHEN data_exception OR program_limit_exceeded OR internal_error OR out_of_memory THEN
    RETURN '';
END $$;

-- A query for the present state of the records in `sources`, each a FROM item called r with the table's
-- columns. It gives the columns of `change` up to the payload, the key as k1, k2 and so on, and the row as
-- `carried_sql` has it. Only keys are taken from the sources.
CREATE OR REPLACE FUNCTION @schema@.changes_sql(kind @schema@.types, sources text[], reread boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    subject constant text := @schema@.subject_sql(kind);
    tenant constant text := @schema@.tenant_sql(kind);
    payload constant text := @schema@.payload_sql(kind);
    keys text := @schema@.keys_sql(kind);
    -- Keys can be equal and yet spelt differently (citext), and then they are different records.
    matches text := format('%s AND %s = o.subject', @schema@.lookup_sql(kind), subject);
    touched text;
    current_row text;
BEGIN
    IF kind.tenant IS NOT NULL THEN
        keys := format('%s, %s AS kt', keys, @schema@.value_sql(kind, kind.tenant));
        matches := format('%s AND %s IS NOT DISTINCT FROM o.tenant', matches, tenant);
    END IF;

    SELECT string_agg(format('SELECT %s FROM %s', needed, source), ' UNION ALL ') INTO touched
    FROM unnest(sources) AS source,
        (SELECT string_agg(format('r.%I', name), ', ') FROM @schema@.naming_columns(kind)) columns (needed);

    current_row := CASE
        WHEN NOT reread THEN 'SELECT NULL::text, NULL::text'
        -- A row that we may not read is not a deleted row. An empty payload parks its lane instead.
        WHEN row_security_active(kind.relation) OR NOT has_table_privilege(kind.relation, 'SELECT')
            OR NOT has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = kind.relation), 'USAGE')
            THEN 'SELECT ''''::text, NULL::text' || @schema@.carried_sql(kind, false)
        -- LIMIT forces a lookup for each key. The plan is cached, and must suit one row as well as a million.
        ELSE format(
            'SELECT CASE WHEN %s THEN @schema@.try_payload(%L, r.tableoid, r.ctid) ELSE %s END, %s %s FROM %s r'
            ' WHERE %s LIMIT 1',
            @schema@.risky_sql(kind),
            format('SELECT %s FROM %s r WHERE r.tableoid = $1 AND r.ctid = $2', payload, kind.relation),
            payload, @schema@.link_sql(kind), @schema@.carried_sql(kind), kind.relation, matches)
    END;

    RETURN format($query$
        SELECT o.*, n.*, n.made IS NULL AS deleted, coalesce(n.made, o.subject) AS payload,
            coalesce(CASE WHEN n.made IS NULL THEN o.last_lane ELSE n.lane END, o.own_lane) AS link_key
        FROM (
            SELECT %s %s AS subject, %s AS tenant, %s AS own_lane, %s AS last_lane, %s FROM (%s) r
        ) o
        LEFT JOIN LATERAL (%s) n (made, lane) ON true
    $query$,
        -- A row trigger's one row stays a constant, so that the planner locks no other partition.
        CASE WHEN cardinality(sources) > 1 OR sources[1] NOT LIKE '%(SELECT ($_).*)%' THEN 'DISTINCT ON (1, 2)' END,
        subject, tenant, @schema@.own_lane_sql(kind), @schema@.link_sql(kind), keys, touched, current_row);
END $$;

-- The statement that writes the events of such a query, which also has the columns of `history_sql`.
--
-- The WHERE clause runs once, before the first version is drawn. Whatever is too large for a record is left out
-- or cut, so that the event parks its lane instead of failing the write or the relay. Old values give way to the
-- payload. Deletes go first, to make room under a target's unique constraints.
CREATE OR REPLACE FUNCTION @schema@.events_sql(kind @schema@.types, changes text) RETURNS text LANGUAGE sql STABLE
RETURN format($statement$
        WITH changes AS MATERIALIZED (%1$s)
        INSERT INTO @schema@.outbox (
            version, type, subject, operation, link_key, tenant, oversize, metadata, traceparent, change, changed,
            old_values, extras, payload)
        SELECT @schema@.next_version(), %2$L,
            CASE WHEN octet_length(c.subject) <= 8192 THEN c.subject ELSE '' END,
            CASE WHEN c.deleted THEN 'delete' ELSE 'upsert' END,
            c.link_key,
            left(c.tenant, 256),
            CASE WHEN octet_length(c.payload) > %3$s THEN octet_length(c.payload)::text END,
            CASE WHEN octet_length(c.payload) <= %3$s THEN nullif(split_part(c.payload, chr(1), 2), '') END,
            (SELECT @schema@.writer_trace()), c.change, CASE WHEN octet_length(c.changed) <= 16384 THEN c.changed END,
            CASE WHEN octet_length(c.payload) + octet_length(c.old_values) > %3$s THEN 'null' ELSE c.old_values END,
            CASE WHEN c.tenant IS NULL THEN '' ELSE 't' END || CASE WHEN octet_length(c.payload) > %3$s THEN 'o'
                WHEN strpos(c.payload, chr(1)) > 0 THEN 'm' ELSE '' END
                || (SELECT CASE WHEN @schema@.writer_trace() IS NULL THEN '' ELSE 'p' END)
                || CASE WHEN c.change IS NULL THEN '' ELSE 'c' END
                || CASE WHEN octet_length(c.changed) <= 16384 THEN 'f' ELSE '' END
                || CASE WHEN c.old_values IS NULL THEN '' ELSE 'b' END,
            CASE WHEN octet_length(c.payload) > %3$s THEN '' ELSE split_part(c.payload, chr(1), 1) END
        FROM changes c
        WHERE (
            SELECT @schema@.lock_lanes(array_agg(@schema@.lane_id(l.own_lane)) %4$s) FROM changes l
        )
        ORDER BY c.deleted DESC, %5$s
    $statement$,
    changes, kind.name, (SELECT max_event_bytes FROM @schema@.deployment),
    CASE WHEN kind.link_literals IS NOT NULL THEN '|| array_agg(@schema@.lane_id(l.link_key))' END,
    (SELECT string_agg('c.k' || n, ', ' ORDER BY n) FROM generate_subscripts(kind.key, 1) AS n)
);

-- The statement that reads a trigger's records again and writes their events, for the table as it is now.
-- Without a `level`, old_rows need only have the keys. Without a `trigger_name` too, the events only restate their records.
CREATE OR REPLACE FUNCTION @schema@.capture_sql(
    type text, operation text, written regclass, trigger_name name, level text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind @schema@.types;
    sources text[];
    changes text;
BEGIN
    SELECT * INTO kind FROM @schema@.types t
    WHERE t.folded = type AND t.relation IN (written, pg_partition_root(written));
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    sources := @schema@.sources_sql(kind.relation, operation, written, trigger_name, level);
    IF level = 'ROW' AND operation = 'UPDATE' THEN
        changes := format(
            'SELECT DISTINCT ON (subject, tenant) * FROM (%s UNION ALL %s) each',
            @schema@.changes_sql(kind, sources[:1], true), @schema@.changes_sql(kind, sources[2:], true));
    ELSE
        changes := @schema@.changes_sql(kind, sources, operation <> 'TRUNCATE');
    END IF;
    RETURN @schema@.events_sql(kind, CASE WHEN level IS NOT NULL
        THEN @schema@.history_sql(kind, changes, operation, sources)
        -- A trigger of an earlier release gives no level either, and what its write did is unknown.
        ELSE format('SELECT *, %L::text AS change, NULL::text AS changed, NULL::text AS old_values FROM (%s) o',
            CASE WHEN trigger_name = '' THEN 'snapshot' END, changes) END);
END $$;

-- Within a transaction, a deferrable key may name two rows for a while.
CREATE OR REPLACE FUNCTION @schema@.has_deferrable_key(relation oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND indisunique AND NOT indimmediate);

-- What a pasted statement assumes of its table. It is worked out when the trigger's plan is made, and Postgres
-- makes that again whenever `relation` changes.
CREATE OR REPLACE FUNCTION @schema@.shape(relation regclass, type text) RETURNS text LANGUAGE sql IMMUTABLE
SET search_path = pg_catalog, pg_temp
RETURN (
    SELECT md5(concat(
        @schema@.changes_sql(t, ARRAY[@schema@.source_sql(t.relation, '')], true),
        @schema@.has_deferrable_key(t.relation)))
    FROM @schema@.types t WHERE t.folded = type AND t.relation = shape.relation
);

REVOKE ALL ON FUNCTION @schema@.note_records, @schema@.write_event, @schema@.try_payload FROM PUBLIC;
