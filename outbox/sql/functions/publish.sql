CREATE OR REPLACE FUNCTION @schema@.publish(
    type text,
    payload jsonb,
    op text DEFAULT 'upsert',
    link_key text DEFAULT NULL,
    idempotency_key text DEFAULT NULL,
    tenant text DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    traceparent text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    kind @schema@.types;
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
    SELECT * INTO kind FROM @schema@.types t WHERE t.folded = lower(type COLLATE "C") COLLATE "default";
    IF NOT FOUND THEN
        PERFORM @schema@.refuse(
            'no type %L; choose from: %s; or declare it under [types] and run `laneway init`',
            left(type, 100), (SELECT string_agg(t.name, ', ' ORDER BY t.folded) FROM @schema@.types t));
    END IF;
    SELECT d.max_event_bytes INTO max_bytes FROM @schema@.deployment d;
    op := lower(op COLLATE "C");
    metadata := nullif(metadata, 'null');
    traceparent := nullif(traceparent, '');
    in_payload := nullif(@schema@.key_text(payload -> kind.tenant), '');
    tenant := coalesce(nullif(tenant, ''), in_payload);

    IF op IS NULL OR op NOT IN ('upsert', 'delete') THEN
        PERFORM @schema@.refuse('op is %L; write ''upsert'' or ''delete''', left(op, 100));
    ELSIF jsonb_typeof(payload) IS DISTINCT FROM 'object' THEN
        PERFORM @schema@.refuse(
            'the payload must be a JSON object, and it is %s', coalesce(jsonb_typeof(payload), 'NULL'));
    ELSIF octet_length(body) > max_bytes THEN
        PERFORM @schema@.refuse(
            'the payload has %s bytes, and max_event_bytes is %s; shrink it, or raise the limit and run '
            '`laneway init`', octet_length(body)::text, max_bytes::text);
    ELSIF link_key = '' THEN
        PERFORM @schema@.refuse('link_key is empty; name a lane, or leave it out');
    ELSIF octet_length(idempotency_key) NOT BETWEEN 1 AND 256 THEN
        PERFORM @schema@.refuse('idempotency_key must have 1 to 256 bytes');
    ELSIF octet_length(tenant) > 255 THEN
        PERFORM @schema@.refuse('the tenant must have at most 255 bytes');
    ELSIF tenant <> in_payload THEN
        PERFORM @schema@.refuse('tenant differs from the payload''s field %L; give one of them', kind.tenant);
    ELSIF kind.tenant IS NOT NULL AND tenant IS NULL AND NOT payload ? kind.tenant THEN
        PERFORM @schema@.refuse(
            'type %L needs its tenant, in a delete too; add the field %L, or pass tenant', kind.name, kind.tenant);
    ELSIF jsonb_typeof(metadata) <> 'object' OR octet_length(metadata::text) > 16384 THEN
        PERFORM @schema@.refuse('metadata must be a JSON object of at most 16384 bytes');
    ELSIF length(traceparent) > 255 OR traceparent !~ '^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-|$)' THEN
        PERFORM @schema@.refuse('traceparent must be a W3C one: 00-<32 hex digits>-<16 hex digits>-01');
    END IF;

    subject := @schema@.subject_of(kind, payload);
    own_lane := @schema@.own_lane(kind, payload, tenant);
    lane := @schema@.shortened(coalesce(link_key, @schema@.declared_lane(kind, payload, tenant), own_lane));

    LOOP
        IF idempotency_key IS NOT NULL THEN
            -- Not the traceparent: a retry belongs to another trace.
            fingerprint := sha256(convert_to(
                jsonb_build_array(kind.folded, op, link_key, metadata)::text || body, 'UTF8'));
            SELECT k.version, k.fingerprint INTO first FROM @schema@.idempotency_keys k
            WHERE k.tenant = coalesce(tenant, '') AND k.key = idempotency_key;
            IF first.fingerprint = fingerprint THEN
                RETURN first.version;
            ELSIF FOUND THEN
                RAISE unique_violation USING CONSTRAINT = 'idempotency_keys_pkey', MESSAGE = format(
                    'the idempotency key %L was used for version %s, with other content; use a new key for '
                    'a new event', idempotency_key, first.version);
            END IF;
        END IF;
        IF NOT @schema@.is_stamping() THEN
            PERFORM @schema@.lock_lanes(ARRAY[@schema@.lane_id(lane), @schema@.lane_id(own_lane)]);
        END IF;
        version := @schema@.next_version();
        EXIT WHEN idempotency_key IS NULL;
        -- This waits for an open transaction with the same key. If that commits, go round and compare.
        INSERT INTO @schema@.idempotency_keys
        VALUES (coalesce(tenant, ''), idempotency_key, fingerprint, version) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;

    INSERT INTO @schema@.outbox (
        version, type, subject, operation, link_key, tenant, traceparent, metadata, change, extras, payload
    ) VALUES (
        version, kind.name, subject, op, lane, tenant, traceparent, metadata::text, nullif(op, 'upsert'),
        concat(
            CASE WHEN tenant IS NOT NULL THEN 't' END,
            CASE WHEN traceparent IS NOT NULL THEN 'p' END,
            CASE WHEN metadata IS NOT NULL THEN 'm' END,
            CASE WHEN op = 'delete' THEN 'c' END
        ),
        body
    );
    RETURN version;
END $$;
COMMENT ON FUNCTION @schema@.publish IS 'Adds an event to the current transaction, and returns its version.';

-- Only at the first install, since its owner may have granted it to everyone after that.
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM @schema@.migrations WHERE component = 'outbox') THEN
        REVOKE ALL ON FUNCTION @schema@.publish FROM PUBLIC;
    END IF;
END $$;

-- Lets a publisher check a payload against its type's Avro schema, with no right on our tables.
-- Null if `digest` names the type's schema, which the caller then has. Otherwise the schema: '' if there is none.
CREATE OR REPLACE FUNCTION @schema@.other_schema(type text, digest text) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored jsonb;
BEGIN
    SELECT t.declared -> 'schema' INTO stored FROM @schema@.types t
    WHERE t.folded = lower(type COLLATE "C") COLLATE "default";
    RETURN CASE WHEN coalesce(stored ->> 'digest', '') <> digest THEN coalesce(stored ->> 'text', '') END;
END $$;

-- Roles that were allowed to publish before this function existed need it too.
GRANT EXECUTE ON FUNCTION @schema@.other_schema TO PUBLIC;
