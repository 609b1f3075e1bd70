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
