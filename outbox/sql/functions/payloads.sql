-- The SQL text that makes a payload of a row of the table, called r.
--
-- A `money` value is a whole number of the smallest unit, and only `lc_monetary` says how many digits that has.
-- Capture runs under the locale C, which says two. Where the database's says otherwise, the amount goes as a number.
--
-- JSON does not tell a few values apart: JSON's null from NULL, `json` with spaces around it from the same without,
-- an array from one whose indexes start elsewhere, and a second dimension from elements that are lists. The payload
-- stays as consumers know it, and a row with such a value also gets the metadata {"laneway_exact": {field: hint}}.
-- A hint is the value's text, or, where that is enough, the two texts that go before and after what the payload has.
--
-- Until the event is written, the metadata follows the payload after U+0001, which no JSON text can hold.

-- The type under any domains. In plain SQL it would be planned anew for each column of each write that asks.
CREATE OR REPLACE FUNCTION @schema@.base_of(type oid) RETURNS pg_type LANGUAGE plpgsql STABLE AS $$
DECLARE
    base constant pg_type := (SELECT t FROM pg_type t WHERE t.oid = type);
BEGIN
    RETURN CASE base.typtype WHEN 'd' THEN @schema@.base_of(base.typbasetype) ELSE base END;
END $$;

CREATE OR REPLACE FUNCTION @schema@.amount(value money, digits integer) RETURNS numeric LANGUAGE sql STABLE
RETURN round(value::numeric * 10::numeric ^ (scale(value::numeric) - digits), digits);

CREATE OR REPLACE FUNCTION @schema@.amount(amounts money[], digits integer) RETURNS numeric[] LANGUAGE sql STABLE
RETURN (  -- Through text, which keeps its dimensions.
    SELECT coalesce(string_agg(concat(part, @schema@.amount(nullif(amount, '')::money, digits)), '' ORDER BY n), '{}')
    FROM regexp_matches(replace(amounts::text, '"', ''), '([^-$]*)(-?\$[0-9,]*\.[0-9]+)?', 'g')
        WITH ORDINALITY AS found (parts, n), LATERAL (SELECT parts[1], parts[2]) AS piece (part, amount)
    HAVING amounts IS NOT NULL
)::numeric[];

CREATE OR REPLACE FUNCTION @schema@.is_money(type oid) RETURNS boolean LANGUAGE sql STABLE
RETURN (@schema@.base_of(type)).oid IN ('money'::regtype, 'money[]'::regtype);

-- `value` as it goes into a payload.
CREATE OR REPLACE FUNCTION @schema@.sent_sql(value text, type oid) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((
    SELECT format('@schema@.amount(%s, %s)', value, money_digits) FROM @schema@.deployment
    WHERE CASE WHEN money_digits <> 2 THEN @schema@.is_money(type) END
), value);

-- An expression for the hint of `value`, which is null for most values. Null if its type never needs one.
CREATE OR REPLACE FUNCTION @schema@.hint_sql(value text, type oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    base constant pg_type := @schema@.base_of(type);
    element pg_type;
    inner_readers regproc[];
    signs text;
BEGIN
    IF base.oid = 'jsonb'::regtype THEN
        RETURN format(
            'CASE WHEN pg_column_size(%1$s) < 20 AND jsonb_typeof(%1$s) = ''null'' THEN ''["", ""]''::json END', value);
    ELSIF base.oid = 'json'::regtype THEN
        RETURN format(
            'CASE WHEN %1$s::text = ''null'' OR ascii(%1$s::text) <= 32 OR ascii(right(%1$s::text, 1)) <= 32'
            ' THEN json_build_array(substring(%1$s::text, %2$L), reverse(substring(reverse(%1$s::text), %2$L))) END',
            value, '^[[:space:]]*');
    ELSIF base.typinput NOT IN ('array_in'::regproc, 'record_in'::regproc) THEN
        RETURN NULL;
    END IF;

    WITH RECURSIVE parts AS (
        SELECT base AS part, false AS within
        UNION ALL SELECT @schema@.base_of(each), true FROM parts, LATERAL (
            SELECT (part).typelem WHERE (part).typinput = 'array_in'::regproc
            UNION ALL SELECT atttypid FROM pg_attribute
            WHERE attrelid = (part).typrelid AND attnum > 0 AND NOT attisdropped) held (each))
    SELECT array_agg((part).typinput) INTO inner_readers FROM parts
    WHERE within AND (part).typinput = ANY ('{json_in,jsonb_in,array_in,int2vectorin,oidvectorin}'::regproc[]);
    element := @schema@.base_of(base.typelem);

    IF inner_readers IS NULL THEN
        RETURN CASE WHEN element.oid IS NOT NULL THEN format(
            'CASE WHEN array_dims(%1$s) !~ %2$L THEN json_build_array(array_dims(%1$s) || ''='', '''') END',
            value, '^([[]1:[0-9]+[]])+$') END;
    ELSIF element.oid IN ('json'::regtype, 'jsonb'::regtype) THEN
        RETURN format(
            'CASE WHEN array_ndims(%1$s) > 1 OR array_lower(%1$s, 1) <> 1'
            ' OR EXISTS (SELECT FROM unnest(%1$s) item WHERE %2$s IS NOT NULL) THEN to_json(%1$s::text) END',
            value, @schema@.hint_sql('item', element.oid));
    END IF;
    -- Members are not named, so that a change of their type cannot fail a write. A needless hint does no harm.
    signs := concat_ws('|', '[]]=[{]', '[{][{]',
        CASE WHEN inner_readers && '{json_in,jsonb_in}' THEN 'null' END,
        CASE WHEN inner_readers && '{json_in}' THEN '"[[:space:]]|[[:space:]][\\"]' END);
    RETURN format('CASE WHEN %1$s::text COLLATE "C" ~ %2$L THEN to_json(%1$s::text) END', value, signs);
END $$;

-- to_json, as to_jsonb raises on a json column that holds U+0000. A key's field is spelt as the key is.
CREATE OR REPLACE FUNCTION @schema@.payload_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT CASE WHEN kind.columns IS NULL THEN 'to_json(r.*)::text' ELSE
        format('(SELECT to_json(p.*)::text FROM (SELECT %s) p)', string_agg(format('%s AS %I', CASE
            WHEN field = ANY (kind.key || kind.tenant) THEN value ELSE @schema@.sent_sql(value, atttypid)
        END, field), ', ' ORDER BY n)) END
        || coalesce(' || coalesce(chr(1) || ''{"laneway_exact":{'' || nullif(substr(' || string_agg(
            format('coalesce(%L || (%s)::text, '''')', ',' || to_json(field)::text || ':', hint), ' || ' ORDER BY n
        ) FILTER (WHERE hint IS NOT NULL) || ', 2), '''') || ''}}'', '''')', '')
    FROM @schema@.fields_of(kind) LEFT JOIN pg_attribute ON (attrelid, attname) = (kind.relation, name),
        format('r.%I', name) AS value, @schema@.hint_sql(value, atttypid) AS hint
);
