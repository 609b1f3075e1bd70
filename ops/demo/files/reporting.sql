-- Stricter than the shop, which takes any status.
CREATE TABLE order_view (
    id       bigint PRIMARY KEY,
    customer integer NOT NULL,
    status   text NOT NULL CONSTRAINT known_status CHECK (status IN ('placed', 'paid', 'shipped')),
    total    numeric(10, 2) NOT NULL
);

-- Laneway needs none of this. It lets the database itself testify to the order of the writes.
CREATE TABLE history (
    n        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id       bigint NOT NULL,
    customer integer NOT NULL,
    status   text NOT NULL
);

CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO history (id, customer, status)
    VALUES (coalesce(NEW.id, OLD.id), coalesce(NEW.customer, OLD.customer), coalesce(NEW.status, 'deleted'));
    RETURN NULL;
END $$;

CREATE TRIGGER remember AFTER INSERT OR UPDATE OR DELETE ON order_view
    FOR EACH ROW EXECUTE FUNCTION remember();
