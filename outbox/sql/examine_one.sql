-- One row: `gone` is the record that it was, if that is another, and `kept` the one that it is.
IF TG_OP <> 'INSERT' THEN
    SELECT {subject}, {tenant}, {own_lane}, {link}, true INTO gone FROM {old};
END IF;
IF TG_OP <> 'DELETE' THEN
    SELECT {subject}, {tenant}, {own_lane}, {link}, false, {payload} INTO kept FROM {new};
END IF;
IF gone.own_lane = kept.own_lane THEN
    gone.own_lane := NULL;
ELSIF gone.own_lane IS NOT NULL THEN
    gone.payload := gone.subject;
    IF {note}, ARRAY[{schema}.lane_id(gone.own_lane)], true) THEN
        {reread_old};
        IF present IS NOT NULL THEN
            gone := ROW(gone.subject, gone.tenant, gone.own_lane, lane, false, present);
        END IF;
    END IF;
END IF;
IF kept.own_lane IS NOT NULL THEN
    again := {note}, ARRAY[{schema}.lane_id(kept.own_lane)], false);
    IF again AND {touched} THEN
        {reread_new};
        kept.deleted := present IS NULL;
        kept.payload := coalesce(present, kept.subject);
        kept.link_key := CASE WHEN kept.deleted THEN kept.link_key ELSE lane END;
    END IF;
END IF;
