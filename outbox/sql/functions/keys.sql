-- How keys and lanes are spelt. Capture uses the first ones too, and the planner inlines them.

CREATE OR REPLACE FUNCTION @schema@.key_json(value jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE jsonb_typeof(value) WHEN 'number' THEN trim_scale(value::numeric)::text ELSE value::text END;

CREATE OR REPLACE FUNCTION @schema@.key_text(value jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE jsonb_typeof(value) WHEN 'number' THEN trim_scale(value::numeric)::text ELSE value #>> '{}' END;

CREATE OR REPLACE FUNCTION @schema@.escaped(part text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN replace(replace(replace(part, '%', '%25'), ':', '%3A'), '/', '%2F');

-- A link key has at most 1024 bytes, so that it fits an index.
CREATE OR REPLACE FUNCTION @schema@.shortened(link_key text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF octet_length(link_key) > 1024 THEN
        RETURN left(link_key, 200) || '#' || encode(sha256(convert_to(link_key, 'UTF8')), 'hex');
    END IF;
    RETURN link_key;
END $$;

CREATE OR REPLACE FUNCTION @schema@.refuse(problem text, VARIADIC details text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format(problem, VARIADIC details);
END $$;

CREATE OR REPLACE FUNCTION @schema@.subject_of(kind @schema@.types, payload jsonb) RETURNS text LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION @schema@.subject_of(key jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (
    SELECT '{' || string_agg(
        to_json(field)::text || ':' || @schema@.key_json(value), ',' ORDER BY field COLLATE "C") || '}'
    FROM jsonb_each(key) AS part (field, value)
);

-- `order:7`, `line:7:2`, `acme/order:7`. A lone value stands as it is, so that a template can name the lane.
CREATE OR REPLACE FUNCTION @schema@.own_lane(kind @schema@.types, payload jsonb, tenant text) RETURNS text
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
CREATE OR REPLACE FUNCTION @schema@.declared_lane(kind @schema@.types, payload jsonb, tenant text) RETURNS text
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
