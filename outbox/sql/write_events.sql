IF NOT many THEN
    IF gone.own_lane IS NOT NULL THEN
        again := {schema}.write_event({name}, {max_bytes}, gone);
    END IF;
    IF kept.own_lane IS NOT NULL THEN
        again := {schema}.write_event({name}, {max_bytes}, kept);
    END IF;
ELSIF NOT again AND TG_OP = 'UPDATE' AND olds = '{{}}' THEN
    {updates};
ELSIF NOT again THEN
    IF olds <> '{{}}' THEN
        {deletes};
    END IF;
    IF news <> '{{}}' THEN
        {inserts};
    END IF;
ELSIF TG_OP = 'UPDATE' THEN
    {update};
ELSIF TG_OP = 'INSERT' THEN
    {insert};
ELSE
    {delete};
END IF;
