-- Several rows: the own lanes of the records that they were and are. Whatever may fail is tried here first.
IF TG_OP <> 'INSERT' THEN
    olds := ARRAY(SELECT {schema}.lane_id({own_lane}) FROM {old});
    PERFORM {link} FROM {old} WHERE {risky};
    PERFORM {before_delete} FROM {was} WHERE false;
END IF;
IF TG_OP <> 'DELETE' THEN
    news := ARRAY(SELECT {schema}.lane_id({own_lane}) FROM {new});
    PERFORM {link}, octet_length({payload}) FROM {new} WHERE {risky};
END IF;
IF olds = news THEN
    olds := '{{}}';
END IF;
-- Keys that change places, or a cascade that comes back to a row, name a record twice.
again := TG_OP = 'UPDATE' AND (SELECT count(DISTINCT each) < count(*) FROM unnest(olds || news) AS each);
IF olds <> '{{}}' THEN
    again := again::integer + {note}, olds, true)::integer > 0;
END IF;
IF news <> '{{}}' THEN
    again := again::integer + {note}, news, false)::integer > 0;
END IF;
