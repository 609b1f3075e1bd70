-- The WAL relay gives an event its version only after the commit, so effects need other ways to know one.

-- What that relay sends of earlier commits is the target's past.
ALTER TABLE @schema@.effect_targets ADD COLUMN first_time timestamptz;

-- What stands for such an event in `echoes`: the negative of the cause in its id.
ALTER TYPE @schema@.effect_step ADD ATTRIBUTE echo bigint;
