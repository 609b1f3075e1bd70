-- A restore or a failover can take back transactions whose events have already left.

-- The highest version that has left the outbox. A record in the topic that is above it, and has no row, is
-- from a history that this database does not have.
ALTER TABLE @schema@.relayed ADD COLUMN version bigint NOT NULL DEFAULT 0;
-- The server on which the relay last looked for such records.
ALTER TABLE @schema@.relay ADD COLUMN examined_on text;

CREATE TABLE @schema@.forgotten (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    type text NOT NULL,
    tenant text,
    subject text NOT NULL,
    link_key text NOT NULL
);
COMMENT ON TABLE @schema@.forgotten IS 'Records of which the targets have a state that the source has lost.';
CREATE UNIQUE INDEX ON @schema@.forgotten (md5(type || subject || coalesce(tenant, '')));
