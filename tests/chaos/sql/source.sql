CREATE TABLE orders (id bigint PRIMARY KEY, customer bigint, token bigint, poison integer, body text);
CREATE TABLE items (LIKE orders INCLUDING ALL);
CREATE TABLE contacts (LIKE orders INCLUDING ALL);
CREATE TABLE notes (LIKE orders INCLUDING ALL);  -- Not captured: the writers publish these themselves.

-- Settles the transactions whose COMMIT got no answer.
CREATE TABLE commits (id bigint PRIMARY KEY);
