-- What `trigger_functions.py` pastes together for a captured type.
SELECT jsonb_build_object(
    'table', relation::text,
    'shape', @schema@.shape(relation, folded),
    'deferrable', @schema@.has_deferrable_key(relation),
    'max_bytes', (SELECT max_event_bytes FROM @schema@.deployment),
    'subject', @schema@.subject_sql(t),
    'tenant', @schema@.tenant_sql(t),
    'own_lane', @schema@.own_lane_sql(t),
    'link', @schema@.link_sql(t),
    'payload', @schema@.payload_sql(t),
    'risky', @schema@.risky_sql(t),
    'keys', @schema@.keys_sql(t),
    'carried', @schema@.carried_sql(t),
    'changed', @schema@.changed_sql(t, false),
    'still_changed', @schema@.changed_sql(t, true),
    'before_update', @schema@.old_values_sql(t, false),
    'still_before', @schema@.old_values_sql(t, true),
    'before_delete', @schema@.old_values_sql(t, NULL),
    'indexed', (
        SELECT jsonb_object_agg(quote_ident(attname), @schema@.equals_sql(t, field))
        FROM unnest(key || tenant) AS field
        JOIN pg_attribute ON attrelid = relation AND attname = @schema@.column_of(t, field)
        WHERE attnotnull OR field = ANY (key)),
    'insert', @schema@.capture_sql(folded, 'INSERT', relation, '', 'STATEMENT'),
    'update', @schema@.capture_sql(folded, 'UPDATE', relation, '', 'STATEMENT'),
    'delete', @schema@.capture_sql(folded, 'DELETE', relation, '', 'STATEMENT'))
FROM @schema@.types t WHERE folded = %s
