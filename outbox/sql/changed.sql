-- The types that a look has to attend to. With `mend`, also those whose triggers may be tried again.
SELECT type FROM @schema@.watched w
WHERE digest IS DISTINCT FROM md5(coalesce(@schema@.table_snapshot(w), 'null')::text) OR %(mend)s AND mend_at <= now()
UNION
SELECT type FROM @schema@.watched WHERE label IN (SELECT label FROM @schema@.remarks)
ORDER BY 1
