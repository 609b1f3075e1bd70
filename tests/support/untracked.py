"""Writes that Laneway cannot know of, for the tests of what finds and repairs drift."""

_SILENCE = """DO $silence$ DECLARE each record; saved text[] := '{}'; BEGIN
    FOR each IN SELECT oid::regproc AS name, pg_get_functiondef(oid) AS text FROM pg_proc
        WHERE prorettype = 'trigger'::regtype AND proname ~ '^(capture|mark)_.*_[0-9a-f]{8}$'
    LOOP
        saved := saved || each.text;
        EXECUTE 'CREATE OR REPLACE FUNCTION ' || each.name || '() RETURNS trigger LANGUAGE plpgsql'
            ' AS ''BEGIN RETURN NULL; END''';
    END LOOP;
    PERFORM set_config('tests.saved', saved::text, true);
    IF to_regclass('laneway.signals') IS NOT NULL THEN  -- The WAL relay passes over a type with no layout.
        INSERT INTO laneway.signals (id, type)
        SELECT laneway.next_version(), type FROM laneway.watched WHERE streamed;
    END IF;
END $silence$"""
_RESTORE = """DO $restore$ DECLARE each text; BEGIN
    FOREACH each IN ARRAY current_setting('tests.saved')::text[] LOOP EXECUTE each; END LOOP;
    IF to_regclass('laneway.signals') IS NOT NULL THEN
        FOR each IN SELECT type FROM laneway.watched WHERE streamed LOOP
            CALL laneway.announce(each);
        END LOOP;
    END IF;
END $restore$"""


def untracked(statements):
    """SQL, for one message, that runs them with no event, mark, evidence or check of a foreign key."""
    return f"{_SILENCE}; SET LOCAL session_replication_role = replica; {statements}; {_RESTORE}"
