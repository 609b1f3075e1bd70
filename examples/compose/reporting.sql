-- Stricter than the source: an order with a negative total parks its customer's lane.
CREATE TABLE order_view (
    id bigint PRIMARY KEY,
    customer_id bigint NOT NULL,
    status text NOT NULL,
    total numeric(12, 2) NOT NULL CHECK (total >= 0)
);
