-- The types that send a column of money, also under a domain, or whose query may read one.
SELECT folded FROM @schema@.types t JOIN pg_attribute ON attrelid = relation
WHERE @schema@.is_money(atttypid) AND (columns IS NULL OR attname IN (SELECT name FROM @schema@.fields_of(t)))
UNION
SELECT type FROM @schema@.routes JOIN pg_attribute ON attrelid = relation WHERE @schema@.is_money(atttypid)
