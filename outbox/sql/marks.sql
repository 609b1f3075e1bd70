-- What `trigger_functions.py` pastes together for one table of a joined type: the columns that its marks need,
-- whether one of them is virtual, and the statements.
SELECT way.relation::text, array_to_string(needed, ', '),
    EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = way.relation AND attgenerated = 'v' AND 'r.' || quote_ident(attname) = ANY (needed)),
    @schema@.mark_sql(type, 'INSERT', way.relation, ''),
    @schema@.mark_sql(type, 'UPDATE', way.relation, ''),
    @schema@.mark_sql(type, 'DELETE', way.relation, '')
FROM @schema@.routes way JOIN @schema@.types t ON t.folded = way.type, LATERAL (
    SELECT ARRAY(
        SELECT @schema@.route_value_sql(w, field)
        FROM @schema@.routes w, unnest(w.columns || w.watched) AS field WHERE w.marker = way.marker
        UNION
        SELECT @schema@.value_sql(t, field) FROM unnest(t.key || t.tenant || t.link_fields) AS field
        WHERE t.relation = way.relation
        ORDER BY 1)
) AS columns (needed)
WHERE way.marker = %s LIMIT 1
