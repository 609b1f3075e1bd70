-- A type's tables, as they were last seen and as they are. `watches.py` describes the columns.
SELECT label, format('%%I.%%I', schema_name, table_name),
    coalesce((SELECT bool_or(route = 'root') FROM @schema@.routes WHERE marker = label), true),
    coalesce((SELECT relation FROM @schema@.routes WHERE marker = label LIMIT 1), t.relation)::oid,
    had_rows, coalesce(w.relation::oid::text <> snapshot ->> 'oid', false), coalesce(used, '{}'), regions,
    snapshot::text, coalesce(@schema@.table_snapshot(w), 'null')::text
FROM @schema@.watched w JOIN @schema@.types t ON t.folded = w.type WHERE w.type = %s ORDER BY label
