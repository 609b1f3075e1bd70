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


INSERT INTO laneway.fences VALUES (1798564736958565, 'public.order_view', true, '(1)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958574, 'public.order_view', true, '(10)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958566, 'public.order_view', true, '(2)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958567, 'public.order_view', true, '(3)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958568, 'public.order_view', true, '(4)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958569, 'public.order_view', true, '(5)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958570, 'public.order_view', true, '(6)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958571, 'public.order_view', true, '(7)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958572, 'public.order_view', true, '(8)', '', 'order');
INSERT INTO laneway.fences VALUES (1798564736958573, 'public.order_view', true, '(9)', '', 'order');


INSERT INTO laneway.migrations VALUES ('postgres sink', 1, '2026-12-29 17:18:59.554362+00');


INSERT INTO public.history VALUES (1, 'INSERT', 3, 'new', 3);
INSERT INTO public.history VALUES (2, 'INSERT', 9, 'new', 9);
INSERT INTO public.history VALUES (3, 'INSERT', 2, 'new', 2);
INSERT INTO public.history VALUES (4, 'INSERT', 4, 'new', 4);
INSERT INTO public.history VALUES (5, 'INSERT', 6, 'new', 6);
INSERT INTO public.history VALUES (6, 'INSERT', 7, 'new', 7);
INSERT INTO public.history VALUES (7, 'INSERT', 8, 'new', 8);
INSERT INTO public.history VALUES (8, 'INSERT', 5, 'new', 5);
INSERT INTO public.history VALUES (9, 'INSERT', 10, 'new', 10);
INSERT INTO public.history VALUES (10, 'INSERT', 1, 'before', 1);
INSERT INTO public.history VALUES (11, 'UPDATE', 2, 'new', 2);
INSERT INTO public.history VALUES (12, 'UPDATE', 3, 'new', 3);
INSERT INTO public.history VALUES (13, 'UPDATE', 4, 'new', 4);
INSERT INTO public.history VALUES (14, 'UPDATE', 5, 'new', 5);
INSERT INTO public.history VALUES (15, 'UPDATE', 6, 'new', 6);
INSERT INTO public.history VALUES (16, 'UPDATE', 7, 'new', 7);
INSERT INTO public.history VALUES (17, 'UPDATE', 8, 'new', 8);
INSERT INTO public.history VALUES (18, 'UPDATE', 9, 'new', 9);
INSERT INTO public.history VALUES (19, 'UPDATE', 10, 'new', 10);


INSERT INTO public.order_view VALUES (1, 1, 'before', 1);
INSERT INTO public.order_view VALUES (2, 2, 'new', 2);
INSERT INTO public.order_view VALUES (3, 3, 'new', 3);
INSERT INTO public.order_view VALUES (4, 4, 'new', 4);
INSERT INTO public.order_view VALUES (5, 5, 'new', 5);
INSERT INTO public.order_view VALUES (6, 6, 'new', 6);
INSERT INTO public.order_view VALUES (7, 7, 'new', 7);
INSERT INTO public.order_view VALUES (8, 8, 'new', 8);
INSERT INTO public.order_view VALUES (9, 9, 'new', 9);
INSERT INTO public.order_view VALUES (10, 10, 'new', 10);


SELECT pg_catalog.setval('public.history_n_seq', 19, true);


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


