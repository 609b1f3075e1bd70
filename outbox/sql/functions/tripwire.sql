-- Postgres sends nothing that is written while a publication leaves it out, and carries on once it is put back. So
-- an event that is written after any change to Debezium's publication has -1 in `tripped`. The connector takes that
-- for a partition and fails, before the event can pass one that was left out.

-- A writer's snapshot can be older than the change, so the catalog's cache is asked too. The first call
-- only opens a catalog, which brings that cache up to date. A lookup that races with a drop must fail no write.
CREATE OR REPLACE FUNCTION @schema@.trip_unless(entry oid, publication oid, written xid) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN pg_relation_is_updatable('pg_catalog.pg_publication_rel', false) IS NULL
        OR pg_describe_object('pg_catalog.pg_publication_rel'::regclass, entry, 0) IS NULL
        OR EXISTS (SELECT FROM pg_catalog.pg_publication p WHERE p.oid = publication AND p.xmin <> written)
    THEN -1 END;
EXCEPTION WHEN internal_error THEN
    RETURN -1;
END $$;

-- Ties the wire to the publication as it is now. Without that publication it costs writers nothing.
-- Its language never changes: a writer could look that up before a change, and compile the body after it.
CREATE OR REPLACE PROCEDURE @schema@.set_tripwire(publication name)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    body text;
BEGIN
    SELECT format('SELECT %s(%L, %L, %L)', '@schema@.trip_unless'::regproc, r.oid, p.oid, p.xmin) INTO body
    FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
    WHERE p.pubname = publication AND r.prrelid = '@schema@.outbox'::regclass;
    EXECUTE format('CREATE OR REPLACE FUNCTION @schema@.tripwire() RETURNS integer LANGUAGE sql AS %L',
        coalesce(body, 'SELECT NULL::integer'));
END $$;
REVOKE ALL ON PROCEDURE @schema@.set_tripwire FROM PUBLIC;
