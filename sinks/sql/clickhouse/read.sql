-- The current row of each wanted record, as the user's view has it.
WITH wanted AS ({wanted})
SELECT _position, {columns}
FROM (SELECT * FROM {table} FINAL WHERE ({key}) IN (SELECT {key} FROM wanted) AND _deleted = 0) AS stored
INNER JOIN wanted USING ({key})
