-- What `trigger_functions.py` pastes together for one table of a joined type: the columns that it needs, and marks.
SELECT way.relation::text, way.relation::oid, (
        SELECT coalesce(string_agg(DISTINCT value, ', '), '') FROM (
            SELECT @schema@.route_value_sql(w, field)
            FROM @schema@.routes w, unnest(w.columns || w.watched) AS field WHERE w.marker = way.marker
            UNION ALL
            SELECT @schema@.value_sql(t, field) FROM unnest(t.key || t.tenant || t.link_fields) AS field
            WHERE t.relation = way.relation
        ) AS needed (value)),
    @schema@.mark_sql(type, 'INSERT', way.relation, ''),
    @schema@.mark_sql(type, 'UPDATE', way.relation, ''),
    @schema@.mark_sql(type, 'DELETE', way.relation, '')
FROM @schema@.routes way JOIN @schema@.types t ON t.folded = way.type WHERE way.marker = %s LIMIT 1
