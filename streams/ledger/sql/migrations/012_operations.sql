-- An operator's pause, in the words that the target's owners report once they have stopped.
ALTER TABLE @schema@.targets ADD COLUMN hold text;

-- For the audit, newest first.
CREATE INDEX ON @schema@.commands (deployment, id);
