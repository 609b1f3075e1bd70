-- One row: `gone` is the record that it was, if that is another, and `kept` the one that it is.
IF TG_OP <> 'INSERT' THEN
    SELECT {subject}, {tenant}, {own_lane}, {link}, true, NULL, 'delete' INTO gone FROM {old};
END IF;
IF TG_OP <> 'DELETE' THEN
    SELECT {subject}, {tenant}, {own_lane}, {link}, false, {payload}, 'insert' INTO kept FROM {new};
END IF;
IF gone.own_lane = kept.own_lane THEN
    gone.own_lane := NULL;
    SELECT 'update', {changed}, {before_update} INTO kept.change, kept.changed, kept.old_values FROM {was}, {wrote};
ELSIF gone.own_lane IS NOT NULL THEN
    gone.payload := gone.subject;
    {note_deleted}
    IF {note}, ARRAY[{schema}.lane_id(gone.own_lane)], true) THEN
        {reread_old};
        IF present IS NOT NULL THEN
            gone := ROW(gone.subject, gone.tenant, gone.own_lane, lane, false, present, 'snapshot', NULL, NULL);
        END IF;
    END IF;
END IF;
IF kept.own_lane IS NOT NULL THEN
    again := {note}, ARRAY[{schema}.lane_id(kept.own_lane)], false);
    IF again AND {touched} THEN
        {reread_new};
        kept.deleted := present IS NULL;
        IF kept.deleted THEN
            SELECT 'snapshot', NULL, NULL INTO kept.change, kept.changed, kept.old_values;
        ELSIF kept.change = 'update' AND present <> kept.payload THEN
            {compare_again};
        END IF;
        kept.payload := coalesce(present, kept.subject);
        kept.link_key := CASE WHEN kept.deleted THEN kept.link_key ELSE lane END;
    END IF;
END IF;
