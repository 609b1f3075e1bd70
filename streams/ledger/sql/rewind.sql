-- The new epoch shuts out a frozen worker, which would otherwise report its old offsets when it wakes.
WITH target AS (
    UPDATE targets SET partitions = %(partitions)s WHERE (deployment, name) = (%(deployment)s, %(target)s)
    RETURNING id
), gone AS (
    DELETE FROM owners WHERE target_id = (TABLE target) AND partition >= %(partitions)s AND held = 0
)
UPDATE owners
SET epoch = epoch + 1, topic_id = NULL, next_offset = NULL, state = 'stopped', detail = NULL
WHERE target_id = (TABLE target) AND partition < %(partitions)s
