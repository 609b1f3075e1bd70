-- A rebuild has a row from before it creates anything until it has removed whatever readers do not get.
CREATE TABLE @schema@.rebuilds (
    deployment text NOT NULL,
    target text NOT NULL,
    successor text NOT NULL,
    formers jsonb NOT NULL,  -- by type: the identity of the destination that it replaces
    PRIMARY KEY (deployment, target)
);
