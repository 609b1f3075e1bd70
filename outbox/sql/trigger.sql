-- The body of a trigger function. See capture_sql and mark_sql in the migrations.
#variable_conflict use_column
DECLARE
    fits boolean := false;
BEGIN
    -- Only the probe is guarded: a block that writes would spend a subtransaction id on every statement.
    BEGIN
        IF TG_OP <> 'TRUNCATE' AND coalesce(pg_partition_root(TG_RELID), TG_RELID) = to_regclass({table}) THEN
            PERFORM {probe};
            fits := {fits};
        END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
        NULL;
    END;
    IF NOT fits THEN
        EXECUTE {planner}({type}, TG_OP, TG_RELID, TG_NAME);
    ELSIF TG_OP = 'UPDATE' THEN
        {update};
    ELSIF TG_OP = 'INSERT' THEN
        {insert};
    ELSE
        {delete};
    END IF;
    RETURN NULL;
END
