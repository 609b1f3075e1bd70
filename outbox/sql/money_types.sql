-- The types that send a column of money, also under a domain, or whose query may read one.
WITH RECURSIVE monies (oid) AS (
    VALUES ('money'::regtype::oid), ('money[]'::regtype::oid)
    UNION SELECT t.oid FROM monies JOIN pg_type t ON typbasetype = monies.oid
)
SELECT folded FROM @schema@.types t JOIN pg_attribute ON attrelid = relation
WHERE atttypid IN (TABLE monies) AND (columns IS NULL OR attname IN (SELECT name FROM @schema@.fields_of(t)))
UNION
SELECT type FROM @schema@.routes JOIN pg_attribute ON attrelid = relation WHERE atttypid IN (TABLE monies)
