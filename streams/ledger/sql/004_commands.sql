-- One row for each command that was accepted: its receipt, and the record of who did what.
CREATE TABLE @schema@.commands (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    deployment text NOT NULL,
    command_id text NOT NULL,            -- the sender's
    content jsonb NOT NULL,              -- in its one canonical spelling, with the actor
    matched bigint NOT NULL,
    skipped bigint NOT NULL,
    changed bigint NOT NULL DEFAULT 0,   -- less than matched if some healed before their page's turn
    received_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    UNIQUE (deployment, command_id)
);
CREATE INDEX ON @schema@.commands (deployment, finished_at);

-- The dead letters that a command has still to act on. They are fixed with the command's row, in one statement:
-- selecting again after a crash would also catch a requeued event that has failed anew.
CREATE TABLE @schema@.command_pages (
    command bigint NOT NULL REFERENCES @schema@.commands ON DELETE CASCADE,
    page bigint NOT NULL,
    ids bigint[] NOT NULL,
    PRIMARY KEY (command, page)
);

-- Act on the next page, and say whether the command is finished. An agent that has lost its partition may still
-- be calling this beside its successor, so they take turns on the command's row.
CREATE FUNCTION @schema@.command_advance(which bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = @schema@, pg_temp AS $$
DECLARE
    asked jsonb;
    letters bigint[];
    resolved bigint := 0;
    finished boolean;
BEGIN
    SELECT content INTO asked FROM commands WHERE id = which AND finished_at IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    DELETE FROM command_pages
    WHERE command = which AND page = (SELECT min(page) FROM command_pages WHERE command = which)
    RETURNING ids INTO letters;
    IF FOUND THEN
        resolved := dead_letters_resolve(
            letters,
            CASE asked ->> 'command' WHEN 'requeue' THEN 'requeued' WHEN 'discard' THEN 'discarded' ELSE 'unknown' END,
            asked ->> 'actor');
    END IF;
    finished := NOT EXISTS (SELECT FROM command_pages WHERE command = which);
    UPDATE commands SET changed = changed + resolved, finished_at = CASE WHEN finished THEN now() END WHERE id = which;
    RETURN finished;
END $$;
