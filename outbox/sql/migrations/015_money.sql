-- A `money` value is a whole number of the smallest unit, and only `lc_monetary` says how many digits that has.
-- Capture runs under the locale C, which says two. Where the database's says otherwise, the amount goes as a number.
ALTER TABLE @schema@.deployment ADD COLUMN money_digits integer NOT NULL DEFAULT 2,
    ADD COLUMN money_locale text NOT NULL DEFAULT 'C';  -- C for any that has two digits

CREATE FUNCTION @schema@.amount(value money, digits integer) RETURNS numeric LANGUAGE sql STABLE
RETURN round(value::numeric * 10::numeric ^ (scale(value::numeric) - digits), digits);

CREATE FUNCTION @schema@.amount(amounts money[], digits integer) RETURNS numeric[] LANGUAGE sql STABLE
RETURN (  -- Through text, which keeps its dimensions.
    SELECT coalesce(string_agg(concat(part, @schema@.amount(nullif(amount, '')::money, digits)), '' ORDER BY n), '{}')
    FROM regexp_matches(replace(amounts::text, '"', ''), '([^-$]*)(-?\$[0-9,]*\.[0-9]+)?', 'g')
        WITH ORDINALITY AS found (parts, n), LATERAL (SELECT parts[1], parts[2]) AS piece (part, amount)
    HAVING amounts IS NOT NULL
)::numeric[];

-- `value` as it goes into a payload.
CREATE FUNCTION @schema@.sent_sql(value text, type oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    digits constant integer := (SELECT money_digits FROM @schema@.deployment);
    base oid := type;
BEGIN
    WHILE digits <> 2 AND base <> 0 LOOP
        IF base IN ('money'::regtype, 'money[]'::regtype) THEN
            RETURN format('@schema@.amount(%s, %s)', value, digits);
        END IF;
        SELECT typbasetype INTO base FROM pg_type WHERE oid = base;
    END LOOP;
    RETURN value;
END $$;

-- to_json, as to_jsonb raises on a json column that holds U+0000. A key's field is spelt as the key is.
CREATE OR REPLACE FUNCTION @schema@.payload_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN kind.columns IS NULL THEN 'to_json(r.*)::text' ELSE (
    SELECT format('(SELECT to_json(p.*)::text FROM (SELECT %s) p)', string_agg(format('%s AS %I', CASE
        WHEN (SELECT money_digits FROM @schema@.deployment) = 2 OR field = ANY (kind.key || kind.tenant)
        THEN format('r.%I', name)
        ELSE @schema@.sent_sql(format('r.%I', name), (
            SELECT atttypid FROM pg_attribute WHERE (attrelid, attname) = (kind.relation, name)))
    END, field), ', ' ORDER BY n))
    FROM @schema@.fields_of(kind)
) END;

-- A query may compute with money, or put it anywhere in its document, so it runs under the database's locale.
CREATE OR REPLACE FUNCTION @schema@.run_query(statement text, path text, wanted jsonb[])
RETURNS TABLE (key jsonb, tenant text, value text) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog SET enable_seqscan = on SET row_security = off SET standard_conforming_strings = on
SET lc_monetary = 'C' AS $$
BEGIN
    PERFORM set_config('search_path', path, true), set_config('lc_monetary', money_locale, true)
    FROM @schema@.deployment;
    RETURN QUERY EXECUTE statement USING wanted;
END $$;
