-- The tables with fences whose rows a delete from table $1 can delete or change, partitions one by one.
-- With each: whether it is that table itself, and whether a delete from it can reach back.
WITH RECURSIVE edges AS (
    SELECT confrelid AS parent, conrelid AS child, confdeltype = 'c' AS deletes FROM pg_constraint
    WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd')
      AND (SELECT relhastriggers OR relkind = 'p' FROM pg_class WHERE oid = $1::oid)
), own (relation) AS (
    SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid)
), below (relation, deleted) AS (
    SELECT child, deletes FROM own JOIN edges ON parent = relation
    UNION
    SELECT child, deletes FROM below JOIN edges ON parent = relation AND deleted
), above (relation) AS (
    TABLE own UNION SELECT parent FROM above JOIN edges ON child = relation
)
SELECT DISTINCT relation, relation IN (TABLE own), relation IN (TABLE above), current_setting('track_counts')::bool
FROM below
WHERE EXISTS (
    SELECT FROM (SELECT below.relation UNION SELECT relid FROM pg_partition_ancestors(below.relation)) AS t (oid)
    WHERE (SELECT true FROM {fences} AS f WHERE f.relation = t.oid::regclass ORDER BY f.key LIMIT 1)
)
