-- Type $1: the type under it if it is a domain, its input function, whether it has a binary one, what parts its
-- values in an array, an array's element, and a composite's members in their order.
SELECT typbasetype, (SELECT proname FROM pg_proc WHERE oid = typinput), typreceive::oid <> 0, typdelim::text,
       typelem, coalesce((
           SELECT json_object_agg(attname, atttypid::bigint ORDER BY attnum) FROM pg_attribute
           WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
       ), '{}')
FROM pg_type WHERE oid = $1::oid
