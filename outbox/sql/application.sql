
-- Laneway's outbox, and the types that the application publishes. `laneway init` does the rest.
DECLARE
    installed integer;
BEGIN
    -- Where `init` has run, workers depend on what it stored, and it alone changes that. The second look
    -- follows the lock, which is taken only where there is work to do.
    FOR look IN 1..2 LOOP
        IF EXISTS (SELECT FROM pg_namespace WHERE nspname = {name} AND NOT pg_has_role(nspowner, 'USAGE')) THEN
            RETURN;
        ELSIF to_regclass('@schema@.deployment') IS NOT NULL THEN
            IF NOT has_table_privilege('@schema@.deployment', 'SELECT') THEN
                RETURN;
            ELSIF EXISTS (SELECT FROM @schema@.deployment WHERE name <> '') THEN
                RETURN;
            END IF;
        END IF;
        PERFORM pg_advisory_xact_lock({lock});
    END LOOP;

    IF to_regnamespace('@schema@') IS NULL THEN
        CREATE SCHEMA @schema@;
    END IF;
    CREATE TABLE IF NOT EXISTS @schema@.migrations (
        component text, version integer, applied_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (component, version));
    SELECT coalesce(max(version), 0) INTO installed FROM @schema@.migrations WHERE component = 'outbox';
    IF installed > {latest} THEN
        RAISE 'the outbox has format version %, and this release knows up to {latest}; upgrade Laneway', installed;
    END IF;
{steps}
    INSERT INTO @schema@.migrations SELECT 'outbox', generate_series(installed + 1, {latest});

    -- Without a name it serves no deployment yet, but `publish` knows its limit.
    INSERT INTO @schema@.deployment VALUES (true, '', {max_bytes})
    ON CONFLICT (singleton) DO UPDATE SET max_event_bytes = excluded.max_event_bytes;
    DELETE FROM @schema@.types;
    INSERT INTO @schema@.types SELECT * FROM jsonb_populate_recordset(NULL::@schema@.types, {types});
END
