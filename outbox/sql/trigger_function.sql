-- It runs with its owner's rights, so the application needs none on our tables. The first settings make
-- the JSON the same whoever writes. The last ones keep a plan made for an empty table good for a large
-- one, and turn rows hidden by a policy into an error rather than into deletes.
CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET intervalstyle = 'iso_8601'
SET extra_float_digits = 1
SET bytea_output = 'hex'
SET lc_monetary = 'C'
SET enable_seqscan = off
SET jit = off
SET row_security = off
AS {body};

-- Whoever may execute it may attach it to a table of their own.
REVOKE ALL ON FUNCTION {function} FROM PUBLIC;
