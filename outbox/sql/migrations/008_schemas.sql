-- Lets a publisher check a payload against its type's Avro schema, with no right on our tables.

-- Null if `digest` names the type's schema, which the caller then has. Otherwise the schema: '' if there is none.
CREATE FUNCTION @schema@.other_schema(type text, digest text) RETURNS text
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
