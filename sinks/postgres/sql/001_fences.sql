-- The last version of each record that was written to each table.
--
-- A regclass follows its table through a rename and through dump and restore, and does not pass to a new
-- table of the same name.
CREATE TABLE @schema@.fences (
    version  bigint NOT NULL,
    relation regclass NOT NULL,
    live     boolean NOT NULL,           -- false once the record is deleted
    key      text COLLATE "C" NOT NULL,  -- a row literal of the key columns, in the order of their names
    tenant   text COLLATE "C" NOT NULL,  -- '' for none
    type     text COLLATE "C" NOT NULL,
    PRIMARY KEY (relation, key, tenant, type)
) WITH (fillfactor = 85);

-- The types and tenants that have fences. While a table has one owner, no key needs a check for collisions.
CREATE TABLE @schema@.fence_owners (
    relation regclass NOT NULL,
    type     text COLLATE "C" NOT NULL,
    tenant   text COLLATE "C" NOT NULL,
    PRIMARY KEY (relation, type, tenant)
);

-- The columns that some event has carried. The others are the user's own, and are never written.
CREATE TABLE @schema@.carried_columns (
    relation regclass NOT NULL,
    name     text COLLATE "C" NOT NULL,
    PRIMARY KEY (relation, name)
);
