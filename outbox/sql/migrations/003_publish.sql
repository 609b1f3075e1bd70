-- How keys and lanes are spelt. Capture uses these too, and the planner inlines them.

CREATE FUNCTION @schema@.key_json(value jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE jsonb_typeof(value) WHEN 'number' THEN trim_scale(value::numeric)::text ELSE value::text END;

CREATE FUNCTION @schema@.key_text(value jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE jsonb_typeof(value) WHEN 'number' THEN trim_scale(value::numeric)::text ELSE value #>> '{}' END;

CREATE FUNCTION @schema@.escaped(part text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN replace(replace(replace(part, '%', '%25'), ':', '%3A'), '/', '%2F');

-- A link key has at most 1024 bytes, so that it fits an index.
CREATE FUNCTION @schema@.shortened(link_key text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF octet_length(link_key) > 1024 THEN
        RETURN left(link_key, 200) || '#' || encode(sha256(convert_to(link_key, 'UTF8')), 'hex');
    END IF;
    RETURN link_key;
END $$;

CREATE FUNCTION @schema@.refuse(problem text, VARIADIC details text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format(problem, VARIADIC details);
END $$;

CREATE FUNCTION @schema@.subject_of(kind @schema@.types, payload jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    field text;
    members text[];
    subject text;
BEGIN
    FOREACH field IN ARRAY kind.key LOOP
        IF coalesce(jsonb_typeof(payload -> field), 'null') NOT IN ('string', 'number', 'boolean') THEN
            PERFORM @schema@.refuse(
                'a payload of type %L needs its key field %L as a string, a number or a boolean, and it is %s',
                kind.name, field, coalesce(jsonb_typeof(payload -> field), 'missing'));
        END IF;
        members := members || (to_json(field)::text || ':' || @schema@.key_json(payload -> field));
    END LOOP;
    subject := '{' || array_to_string(members, ',') || '}';
    IF octet_length(subject) > 8192 THEN
        PERFORM @schema@.refuse(
            'the key has %s bytes as JSON, and the limit is 8192; use a shorter key', octet_length(subject)::text);
    END IF;
    RETURN subject;
END $$;

-- `order:7`, `line:7:2`, `acme/order:7`. A lone value stands as it is, so that a template can name the lane.
CREATE FUNCTION @schema@.own_lane(kind @schema@.types, payload jsonb, tenant text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    lane text := coalesce(@schema@.escaped(tenant) || '/', '') || kind.name;
    field text;
BEGIN
    FOREACH field IN ARRAY kind.key LOOP
        lane := lane || ':' || CASE cardinality(kind.key)
            WHEN 1 THEN @schema@.key_text(payload -> field)
            ELSE @schema@.escaped(@schema@.key_text(payload -> field)) END;
    END LOOP;
    RETURN @schema@.shortened(lane);
END $$;

-- Null if the type has no template, or one of its fields is null.
CREATE FUNCTION @schema@.declared_lane(kind @schema@.types, payload jsonb, tenant text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    lane text := kind.link_literals[1];
    value jsonb;
BEGIN
    FOR i IN 1 .. coalesce(cardinality(kind.link_fields), 0) LOOP
        value := coalesce(
            payload -> kind.link_fields[i], CASE kind.link_fields[i] WHEN 'tenant' THEN to_jsonb(tenant) END);
        IF value IS NULL THEN
            PERFORM @schema@.refuse(
                'the link key of type %L needs the field %L, in a delete too; add it, or pass link_key',
                kind.name, kind.link_fields[i]);
        END IF;
        lane := lane || @schema@.key_text(value) || kind.link_literals[i + 1];
    END LOOP;
    RETURN nullif(lane, '');
END $$;

CREATE FUNCTION @schema@.publish(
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
        IF @schema@.lock_lanes(ARRAY[@schema@.lane_id(lane), @schema@.lane_id(own_lane)]) THEN
            version := @schema@.next_version();
        END IF;
        EXIT WHEN idempotency_key IS NULL;
        -- This waits for an open transaction with the same key. If that commits, go round and compare.
        INSERT INTO @schema@.idempotency_keys
        VALUES (coalesce(tenant, ''), idempotency_key, fingerprint, version) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;

    INSERT INTO @schema@.outbox (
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
END $$;
COMMENT ON FUNCTION @schema@.publish IS 'Adds an event to the current transaction, and returns its version.';

REVOKE ALL ON FUNCTION @schema@.publish FROM PUBLIC;
