-- The highest stored version of each wanted record. Without FINAL, so that tombstones count.
-- The IN lets the primary index skip granules; the join alone would read the whole table.
WITH wanted AS ({wanted})
SELECT _position, max(_version), max(_format)
FROM {table} AS stored INNER JOIN wanted USING ({key})
WHERE ({key}) IN (SELECT {key} FROM wanted)
GROUP BY _position
