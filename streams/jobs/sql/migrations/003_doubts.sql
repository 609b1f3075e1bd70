-- The ledger's doubts say which job may end a change of settings. `parts` are now those of the last writer.
DROP TABLE @schema@.reprojections;
ALTER TABLE @schema@.fingerprints DROP COLUMN started_for;
DROP FUNCTION IF EXISTS @schema@.restate, @schema@.states_sql;
