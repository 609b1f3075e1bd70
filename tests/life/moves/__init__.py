"""What can happen to a deployment. A move returns what it chose, or None if it does not apply now."""

from tests.life.moves import (
    backends,
    clones,
    migrations,
    partitions,
    restores,
    settings,
    stream,
    topics,
    workers,
)

#: How often each is drawn. Those that take seconds weigh little.
WEIGHTS = {
    migrations.add_column: 12,
    migrations.rename_column: 12,
    migrations.retype_column: 16,
    migrations.drop_column: 7,
    migrations.replace_table: 12,
    migrations.write_without_triggers: 16,
    migrations.leave_triggers_off: 4,
    migrations.write_as_replica: 12,
    migrations.truncate_table: 4,
    migrations.deploy: 5,
    partitions.create_partition: 12,
    partitions.attach_partition: 12,
    partitions.detach_partition: 9,
    partitions.drop_partition: 9,
    restores.restore_in_place: 1.5,
    restores.restore_tables_only: 2,
    restores.restore_without_laneway: 1,
    restores.crash_source: 2,
    restores.promote_standby: 1,
    clones.run_on_clone: 3,
    clones.move_source: 1,
    backends.flush_redis: 12,
    backends.roll_back_redis: 5,
    backends.truncate_copy: 12,
    backends.crash_warehouse: 2,
    settings.change_where: 3,
    settings.change_fields: 2,
    settings.new_target: 2,
    settings.add_or_remove_type: 2,
    topics.recreate_topic: 1.5,
    topics.delete_unread_records: 1.5,
    topics.delete_offsets: 2,
    workers.restart_worker: 3,
    workers.kill_worker: 3,
}
#: For a run that begins under the WAL relay. Those that end a time on triggers weigh much, to keep it short.
WAL_WEIGHTS = WEIGHTS | {
    restores.restore_disk: 2,
    stream.drop_slot: 5,
    stream.recreate_slot: 4,
    stream.advance_slot: 4,
    stream.invalidate_slot: 2,
    stream.drop_publication: 5,
    stream.alter_publication: 6,
    stream.unpublish_table: 12,
    stream.change_identity: 10,
    stream.add_generated_column: 5,
    stream.drop_generated_column: 40,
    stream.replace_primary_key: 8,
    stream.disguise_hidden_column: 8,
    stream.switch_to_builtin: 4,
    stream.switch_to_wal: 60,
}
MOVES = {move.__name__: move for move in WAL_WEIGHTS}


def kind_of(move):
    return move.__module__.rpartition(".")[2]
