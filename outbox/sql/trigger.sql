-- The body of a trigger function. `trigger_functions.py` pastes in statements for the table as it was then.
#variable_conflict use_column
DECLARE
    fits boolean := false;
    {variables}
BEGIN
    IF TG_LEVEL = 'STATEMENT' THEN
        IF TG_OP <> 'TRUNCATE' AND current_setting('session_replication_role') = 'replica' THEN
            RETURN NULL;  -- It is the row trigger's.
        END IF;
    ELSIF TG_OP <> 'DELETE' AND pg_partition_root(TG_RELID) IS NOT NULL THEN
        PERFORM FROM {schema}.watched w WHERE w.label = {label} AND TG_RELID = ANY (w.partitions);
        IF NOT FOUND THEN
            INSERT INTO {schema}.remarks VALUES ({label}, TG_RELID, NEW.ctid);
        END IF;
    END IF;

    -- This block only reads. One that wrote would spend a subtransaction id on every statement.
    BEGIN
        IF TG_OP <> 'TRUNCATE' AND coalesce(pg_partition_root(TG_RELID), TG_RELID) = to_regclass({table}) THEN
            {examine}
        END IF;
    EXCEPTION WHEN OTHERS THEN
        fits := false;
    END;
    IF fits THEN
        {write}
        RETURN NULL;
    END IF;

    -- The table has changed since, or the row is awkward. What still fails is left to a repair.
    DECLARE
        statement text;
        failure text;
    BEGIN
        BEGIN
            {plan}
            IF statement IS NULL THEN
                failure := 'a transaction older than the table''s capture wrote to it';
            ELSIF TG_LEVEL = 'ROW' THEN
                EXECUTE statement USING OLD, NEW;
            ELSE
                EXECUTE statement;
            END IF;
            IF TG_OP = 'TRUNCATE' AND current_setting('transaction_isolation') NOT LIKE 'read %' THEN
                failure := {stale};
            END IF;
        EXCEPTION WHEN data_exception OR program_limit_exceeded OR syntax_error_or_access_rule_violation
            OR feature_not_supported OR internal_error OR plpgsql_error OR out_of_memory
        THEN  -- The message may quote a value.
            failure := format('capture failed on %s with SQLSTATE %s', TG_OP, SQLSTATE);
        END;
        IF failure IS NOT NULL THEN
            INSERT INTO {schema}.remarks VALUES ({label}, TG_RELID, NULL, failure);
        END IF;
    END;
    RETURN NULL;
END
