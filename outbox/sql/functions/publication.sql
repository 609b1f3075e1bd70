-- Which tables the WAL relay reads, and how it learns what to make of their rows.
--
-- Each has REPLICA IDENTITY FULL. Only then does the WAL have a deleted row's tenant and lane, and the large values
-- that an update left alone. And only then can a migration drop the primary key without failing every UPDATE.

-- How a value's text becomes its JSON: a name of pg_catalog's, 'text', or 'server' where only `to_json` can tell.
CREATE OR REPLACE FUNCTION @schema@.json_rule(type oid) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT CASE
        WHEN typtype = 'c' OR typsubscript = 'pg_catalog.array_subscript_handler'::regproc THEN 'server'
        WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text COLLATE "default"
        WHEN EXISTS (SELECT FROM pg_cast WHERE (castsource, casttarget) = (b.oid, 'json'::regtype)) THEN 'server'
        ELSE 'text' END
    FROM @schema@.base_of(type) b WHERE b.oid IS NOT NULL
);

-- The JSON and the hint of each value, as `payload_sql` makes them.
CREATE OR REPLACE FUNCTION @schema@.json_of(type oid, texts text[]) RETURNS TABLE (value text, hint text)
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO, YMD'
SET intervalstyle = 'iso_8601' SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C'
SET array_nulls = on AS $$
BEGIN
    RETURN QUERY EXECUTE format(
        'SELECT to_json(%s)::text, (%s)::text FROM (SELECT given::%s AS v FROM unnest($1) given OFFSET 0) r',
        @schema@.sent_sql('r.v', type), coalesce(@schema@.hint_sql('r.v', type), 'NULL'),
        format_type((@schema@.base_of(type)).oid, -1)
    ) USING texts;
END $$;

-- Why Postgres would refuse this table's updates if it were published with the full identity.
CREATE OR REPLACE FUNCTION @schema@.full_identity_obstacle(relation oid) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = relation AND prattrs IS NOT NULL)
        THEN 'a publication lists its columns, and with the full replica identity Postgres would refuse its updates'
    -- On earlier releases too, which leave its values out, and may be upgraded.
    WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attgenerated <> '' AND NOT attisdropped)
        THEN 'it has a generated column, and with the full replica identity Postgres 18 would refuse its updates'
END;

-- Take a table out of the publication, and give it its former identity unless another reader may need this one.
CREATE OR REPLACE PROCEDURE @schema@.unpublish_table(released regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ours constant name := (SELECT name FROM @schema@.stream);
    former text;
BEGIN
    DELETE FROM @schema@.identities WHERE relation = released RETURNING identity INTO former;
    IF EXISTS (
        SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE (prrelid, pubname) = (released, ours)
    ) THEN
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', ours, released);
    END IF;
    IF former <> 'FULL' AND EXISTS (
        SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = released AND relreplident = 'f' AND pg_has_role(relowner, 'USAGE')
            AND (@schema@.full_identity_obstacle(released) IS NOT NULL OR NOT EXISTS (
                SELECT FROM pg_publication_tables WHERE (schemaname, tablename) = (nspname, relname)))
    ) THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY %s', released, CASE
            WHEN former IN ('DEFAULT', 'NOTHING') THEN former
            ELSE coalesce((
                SELECT format('USING INDEX %I', relname) FROM pg_index JOIN pg_class c ON c.oid = indexrelid
                WHERE indrelid = released AND 'INDEX ' || relname = former), 'DEFAULT') END);
    END IF;
END $$;

-- The application's tables that we have published, and those that a restore or a person has put beside them.
CREATE OR REPLACE FUNCTION @schema@.published_tables() RETURNS TABLE (relation regclass) LANGUAGE sql STABLE AS $$
    SELECT relation FROM @schema@.identities
    UNION
    SELECT prrelid::regclass FROM pg_catalog.pg_publication_rel JOIN pg_catalog.pg_publication p ON p.oid = prpubid
    WHERE pubname = (SELECT name FROM @schema@.stream)
        AND prrelid NOT IN ('@schema@.outbox'::regclass, '@schema@.signals'::regclass, '@schema@.stream'::regclass)
$$;

-- Behind the event trigger. A table leaves the publication in the migration that would make its updates fail.
-- The next look at the catalog gives it triggers, and puts its copies in doubt.
CREATE OR REPLACE FUNCTION @schema@.spare_updates() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    endangered regclass;
BEGIN
    FOR endangered IN
        SELECT relation FROM @schema@.published_tables() JOIN pg_class c ON c.oid = relation
        WHERE relreplident <> 'f' OR @schema@.full_identity_obstacle(relation) IS NOT NULL
    LOOP
        CALL @schema@.unpublish_table(endangered);
    END LOOP;
END $$;

-- Why a type's rows cannot be taken from the WAL. It locks nothing, and gives the same to whichever role asks.
CREATE OR REPLACE FUNCTION @schema@.stream_obstacle(kind @schema@.types) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own constant pg_class := (SELECT c FROM pg_class c WHERE oid = kind.relation);
    problem constant text := @schema@.full_identity_obstacle(kind.relation);
BEGIN
    IF kind.declared ? 'query' THEN
        RETURN 'a query makes its documents, and its triggers only mark them';
    ELSIF own.relkind = 'p' THEN
        RETURN 'it is partitioned, and a new partition would not inherit the full replica identity';
    ELSIF own.relpersistence <> 'p' THEN
        RETURN 'it is unlogged, so its rows are not in the WAL';
    ELSIF problem IS NOT NULL THEN
        RETURN problem;
    ELSIF @schema@.has_deferrable_key(kind.relation) THEN
        RETURN 'it has a deferrable unique constraint, so the WAL can show two rows under one key';
    ELSIF current_setting('server_version_num')::integer >= 180000 AND NOT EXISTS (
        SELECT FROM pg_event_trigger WHERE evtfoid = '@schema@.spare_updates'::regproc AND evtenabled IN ('O', 'A')
    ) THEN
        RETURN 'from Postgres 18 on, adding a generated column would make its updates fail. An event trigger prevents '
            'that, which only an administrator can create';
    END IF;
    RETURN (
        SELECT format('only Postgres can spell its column %I as a key', name)
        FROM @schema@.naming_columns(kind) JOIN pg_attribute ON (attrelid, attname) = (kind.relation, name)
        WHERE @schema@.json_rule(atttypid) IN ('server', 'json', 'jsonb') LIMIT 1);
END $$;

-- The same, and why our role cannot, or should not, put its table into the publication.
CREATE OR REPLACE FUNCTION @schema@.joining_obstacle(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
RETURN coalesce(@schema@.stream_obstacle(kind), (
    SELECT format('only its owner can publish it; run GRANT %s TO %I', relowner::regrole, current_user)
    FROM pg_class WHERE oid = kind.relation AND NOT pg_has_role(relowner, 'USAGE')
), (
    SELECT format('the type of its column %I is closed to us; run GRANT USAGE ON SCHEMA %s TO %I',
        name, typnamespace::regnamespace, current_user)
    FROM @schema@.fields_of(kind) JOIN pg_attribute ON (attrelid, attname) = (kind.relation, name),
        @schema@.base_of(atttypid)
    WHERE @schema@.json_rule(atttypid) = 'server' AND NOT has_schema_privilege(typnamespace, 'USAGE') LIMIT 1
), (
    SELECT 'most of its bytes are large values that it may not send, and each update would copy them into the WAL'
    FROM pg_class c WHERE oid = kind.relation AND reltoastrelid <> 0
        AND pg_relation_size(reltoastrelid) > greatest(pg_relation_size(c.oid), 8388608)
        AND EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = c.oid AND attstorage IN ('x', 'e') AND NOT attisdropped
                AND attname NOT IN (SELECT name FROM @schema@.fields_of(kind)))
));

-- It changes with whatever could have kept a change out of the stream, other than a captured table's own entry.
CREATE OR REPLACE FUNCTION @schema@.publication_stamp(publication name) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT concat_ws(' ', p.oid, p.xmin, ARRAY(
            SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid
                AND prrelid IN ('@schema@.outbox'::regclass, '@schema@.signals'::regclass, '@schema@.stream'::regclass)
            ORDER BY 1))
        FROM pg_publication p WHERE pubname = publication);
END $$;

-- Create the publication, or put back what someone has changed.
CREATE OR REPLACE PROCEDURE @schema@.make_publication(publication name)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own constant regclass[] := ARRAY['@schema@.outbox'::regclass, '@schema@.signals', '@schema@.stream'];
    missing regclass;
BEGIN
    IF EXISTS (
        SELECT FROM pg_publication p WHERE pubname = publication AND (
            puballtables OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid)
            OR EXISTS (
                SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY (own)
                    AND (prqual IS NOT NULL OR prattrs IS NOT NULL)))
    ) THEN
        EXECUTE format('DROP PUBLICATION %I', publication);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
        EXECUTE format('CREATE PUBLICATION %I WITH (publish = %L)', publication, 'insert, update, delete');
    ELSIF EXISTS (SELECT FROM pg_publication WHERE pubname = publication AND NOT (pubinsert AND pubupdate AND pubdelete))
    THEN
        EXECUTE format('ALTER PUBLICATION %I SET (publish = %L)', publication, 'insert, update, delete');
    END IF;
    FOR missing IN
        SELECT unnest(own) EXCEPT
        SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = publication
    LOOP
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE %s', publication, missing);
    END LOOP;
END $$;

-- Tell the relay if a type's layout has changed. `layouts.py` describes it.
CREATE OR REPLACE PROCEDURE @schema@.announce(type_name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted constant jsonb := (
        SELECT jsonb_build_object(
            'kind', to_jsonb(t) || jsonb_build_object(
                'declared', '{}'::jsonb, 'relation', c.oid::bigint, 'numbered_in', numbered_in::bigint),
            'max_bytes', max_event_bytes, 'money_digits', money_digits, 'width', relnatts,
            'old_values', coalesce(declared -> 'old_values', 'false'),
            'columns', (
                SELECT jsonb_agg(jsonb_build_array(
                    attnum, attname, atttypid::bigint, attgenerated <> '', @schema@.json_rule(atttypid), typcategory
                ) ORDER BY attnum)
                FROM pg_attribute JOIN pg_type y ON y.oid = atttypid
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped))
        FROM @schema@.types t JOIN pg_class c ON c.oid = t.relation, @schema@.deployment
        WHERE folded = type_name AND EXISTS (SELECT FROM @schema@.watched WHERE type = type_name AND streamed));
    told constant jsonb := (
        SELECT layout FROM (
            SELECT id, layout FROM @schema@.signals WHERE version IS NULL AND type = type_name
            UNION ALL SELECT 0, layout FROM @schema@.layouts WHERE type = type_name
        ) each ORDER BY id DESC LIMIT 1);
BEGIN
    IF wanted IS DISTINCT FROM told AND @schema@.is_stamping() THEN
        INSERT INTO @schema@.signals (id, type, layout) VALUES (@schema@.next_version(), type_name, wanted);
    END IF;
END $$;

-- Decide where a type's rows are to come from.
CREATE OR REPLACE PROCEDURE @schema@.choose_capture(type_name text, from_wal boolean) LANGUAGE sql
BEGIN ATOMIC
    UPDATE @schema@.watched
    SET streamed = from_wal AND reason IS NULL AND @schema@.is_stamping(), unstreamed = reason
    FROM (
        SELECT CASE WHEN from_wal THEN @schema@.joining_obstacle(t) END FROM @schema@.types t WHERE folded = type_name
    ) found (reason)
    WHERE type = type_name;
END;

-- Put a type's table into the publication or take it out, as was decided. The caller then gives it the triggers that it
-- lacks, in the same transaction. Either change locks the table, so each write is captured in exactly one way.
CREATE OR REPLACE PROCEDURE @schema@.fit_publication(type_name text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ours constant name := (SELECT name FROM @schema@.stream);
    kind constant @schema@.types := (SELECT t FROM @schema@.types t WHERE folded = type_name);
    prefix constant text := (SELECT 'laneway_' || label FROM @schema@.watched WHERE type = type_name AND streamed);
    needless constant name[] := ARRAY(SELECT prefix || unnest('{_insert,_update,_delete,_row}'::text[]));
    problem text;
    each record;
BEGIN
    IF prefix IS NOT NULL AND EXISTS (SELECT FROM pg_class WHERE oid = kind.relation) THEN
        problem := @schema@.stream_obstacle(kind);
        IF problem IS NULL AND (
            @schema@.stream_entry(kind.relation) IS NULL
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = kind.relation AND tgname = ANY (needless))
        ) THEN
            IF @schema@.joining_obstacle(kind) IS NULL THEN
                EXECUTE format('LOCK TABLE %s', kind.relation);
            END IF;
            problem := @schema@.joining_obstacle(kind);  -- A migration may have had the lock before us.
            IF problem IS NULL THEN
                CALL @schema@.make_publication(ours);
                CALL @schema@.publish_table(kind.relation);
                FOR each IN SELECT tgname FROM pg_trigger WHERE tgrelid = kind.relation AND tgname = ANY (needless) LOOP
                    EXECUTE format('DROP TRIGGER %I ON %s', each.tgname, kind.relation);
                END LOOP;
            END IF;
        END IF;
        UPDATE @schema@.watched SET streamed = false, unstreamed = problem WHERE type = type_name AND problem IS NOT NULL;
    END IF;
    FOR each IN
        SELECT relation FROM @schema@.published_tables() EXCEPT
        SELECT t.relation FROM @schema@.types t JOIN @schema@.watched w ON w.type = t.folded WHERE streamed
    LOOP
        CALL @schema@.unpublish_table(each.relation);
    END LOOP;
    CALL @schema@.announce(type_name);
END $$;

-- The transaction that published a table, if it is published whole and with the full identity.
CREATE OR REPLACE FUNCTION @schema@.stream_entry(relation oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT r.xmin::text FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = prpubid
    JOIN pg_catalog.pg_class c ON c.oid = prrelid
    WHERE prrelid = relation AND pubname = (SELECT name FROM @schema@.stream) AND prqual IS NULL AND prattrs IS NULL
        AND relreplident = 'f'
$$;

CREATE OR REPLACE PROCEDURE @schema@.publish_table(joining regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    former text;
BEGIN
    IF @schema@.stream_entry(joining) IS NOT NULL THEN
        RETURN;
    END IF;
    CALL @schema@.unpublish_table(joining);
    SELECT CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' ELSE coalesce((
        SELECT 'INDEX ' || i.relname FROM pg_index JOIN pg_class i ON i.oid = indexrelid
        WHERE indrelid = joining AND indisreplident), 'DEFAULT') END
    INTO former FROM pg_class WHERE oid = joining;
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', joining);
    EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', (SELECT name FROM @schema@.stream), joining);
    INSERT INTO @schema@.identities VALUES (joining, former);
END $$;

REVOKE ALL ON ROUTINE @schema@.json_of, @schema@.unpublish_table, @schema@.spare_updates, @schema@.make_publication,
    @schema@.announce, @schema@.choose_capture, @schema@.fit_publication, @schema@.publish_table FROM PUBLIC;
