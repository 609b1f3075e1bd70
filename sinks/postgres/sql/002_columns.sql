-- The columns whose fields a transform has taken from a table's row, rather than made itself.
CREATE TABLE @schema@.row_columns (
    relation regclass NOT NULL,
    name     text COLLATE "C" NOT NULL,
    PRIMARY KEY (relation, name)
);
