SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA laneway;

CREATE FUNCTION public.remember() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN
        INSERT INTO history (op, id, status, total)
            VALUES (TG_OP, coalesce(NEW.id, OLD.id), NEW.status, NEW.total);
        RETURN NULL;
    END $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE laneway.carried_columns (
    relation regclass NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE laneway.fence_owners (
    relation regclass NOT NULL,
    type text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE laneway.fences (
    version bigint NOT NULL,
    relation regclass NOT NULL,
    live boolean NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='85');

CREATE TABLE laneway.migrations (
    component text NOT NULL,
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE public.history (
    n bigint NOT NULL,
    op text,
    id bigint,
    status text,
    total numeric
);

CREATE SEQUENCE public.history_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE public.history_n_seq OWNED BY public.history.n;

CREATE TABLE public.order_view (
    id bigint NOT NULL,
    customer_id bigint,
    status text,
    total numeric,
    CONSTRAINT total_not_negative CHECK ((total >= (0)::numeric))
);

ALTER TABLE ONLY public.history ALTER COLUMN n SET DEFAULT nextval('public.history_n_seq'::regclass);

INSERT INTO laneway.carried_columns VALUES ('public.order_view', 'customer_id');
INSERT INTO laneway.carried_columns VALUES ('public.order_view', 'status');
INSERT INTO laneway.carried_columns VALUES ('public.order_view', 'total');

INSERT INTO laneway.fence_owners VALUES ('public.order_view', 'order', '');

INSERT INTO laneway.fences VALUES (1798211251662039, 'public.order_view', true, '(3)', '', 'order');

INSERT INTO laneway.migrations VALUES ('postgres sink', 1, '2026-12-25 15:07:40.086842+00');

INSERT INTO public.history VALUES (1, 'INSERT', 3, 'new', 3);

INSERT INTO public.order_view VALUES (3, 2, 'new', 3);

SELECT pg_catalog.setval('public.history_n_seq', 1, true);

ALTER TABLE ONLY laneway.carried_columns
    ADD CONSTRAINT carried_columns_pkey PRIMARY KEY (relation, name);

ALTER TABLE ONLY laneway.fence_owners
    ADD CONSTRAINT fence_owners_pkey PRIMARY KEY (relation, type, tenant);

ALTER TABLE ONLY laneway.fences
    ADD CONSTRAINT fences_pkey PRIMARY KEY (relation, key, tenant, type);

ALTER TABLE ONLY laneway.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (component, version);

ALTER TABLE ONLY public.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (n);

ALTER TABLE ONLY public.order_view
    ADD CONSTRAINT order_view_pkey PRIMARY KEY (id);

CREATE TRIGGER remember AFTER INSERT OR DELETE OR UPDATE ON public.order_view FOR EACH ROW EXECUTE FUNCTION public.remember();
