-- A streamed table as it is now, and the types that its columns had in the stream. `layouts.py` reads it.
SELECT jsonb_build_object(
    'width', (SELECT relnatts FROM pg_class WHERE oid = %(table)s::oid),
    'columns', (
        SELECT coalesce(jsonb_agg(jsonb_build_array(attnum, attname, atttypid::bigint, attgenerated <> '', '', '')), '[]')
        FROM pg_attribute WHERE attrelid = %(table)s::oid AND attnum > 0 AND NOT attisdropped),
    'types', (
        SELECT coalesce(jsonb_object_agg(oid, jsonb_build_array(@schema@.json_rule(oid), typcategory)), '{}')
        FROM pg_type WHERE oid = ANY (%(types)s::oid[]))
)::text
