-- What shows that a type's events no longer add up to its records. It is written in the transaction that
-- finds it, and each target turns a token that it has not seen into a doubt in the ledger.
CREATE TABLE @schema@.evidence (
    type text NOT NULL,   -- in lower case
    cause text NOT NULL,  -- A later finding of the same cause takes the place of an earlier one.
    token uuid NOT NULL DEFAULT gen_random_uuid(),
    detail text NOT NULL,
    weak boolean NOT NULL DEFAULT false,     -- worth a comparison, but not an operator's time
    lasting boolean NOT NULL DEFAULT false,  -- the cause is still there, so no repair can end it
    noted_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (type, cause)
);

-- Nobody noted what these tables held when their capture began. The targets that ran them take this token as seen.
INSERT INTO @schema@.evidence (type, cause, token, detail)
SELECT folded, 'earlier_rows', '00000000-0000-0000-0000-000000000000', 'its table may have rows from before its capture'
FROM @schema@.types WHERE relation IS NOT NULL;

-- Rows that left by DROP or DETACH. Many people keep those in a copy, so no repair removes them unasked.
CREATE TABLE @schema@.departures (
    type text NOT NULL,
    version bigint NOT NULL,  -- above that of each of their events
    region text,              -- a condition on the key's columns that each of them meets; null for any key
    PRIMARY KEY (type, version)
);
