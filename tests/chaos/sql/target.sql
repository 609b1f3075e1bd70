-- One Postgres target, in a schema of its own.
CREATE SCHEMA {schema};
CREATE TABLE {schema}.copy (id bigint PRIMARY KEY, customer bigint, token bigint, poison integer, body text);

CREATE TABLE {schema}.history (n bigserial PRIMARY KEY, id bigint, token bigint);
CREATE FUNCTION {schema}.remember() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO {schema}.history (id, token) VALUES (coalesce(NEW.id, OLD.id), NEW.token);
    RETURN NULL;
END $$;
CREATE TRIGGER remember AFTER INSERT OR UPDATE OR DELETE ON {schema}.copy
    FOR EACH ROW EXECUTE FUNCTION {schema}.remember();

-- Poison fails until the operator pardons it. `Poison` in shop.py names the kinds.
CREATE TABLE {schema}.pardons (token bigint PRIMARY KEY);
CREATE FUNCTION {schema}.taste() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF EXISTS (SELECT FROM {schema}.pardons WHERE token = NEW.token) OR NEW.poison = 3 AND random() < 0.3 THEN
        RETURN NEW;
    ELSIF NEW.poison = 1 THEN
        RAISE check_violation;
    END IF;
    RAISE foreign_key_violation;
END $$;
CREATE TRIGGER taste BEFORE INSERT ON {schema}.copy
    FOR EACH ROW WHEN (NEW.poison BETWEEN 1 AND 3) EXECUTE FUNCTION {schema}.taste();
