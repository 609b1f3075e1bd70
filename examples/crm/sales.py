"""The application's side of the example: it writes to Postgres alone."""

import argparse
import os
import time

import httpx
import psycopg

TABLES = """
    CREATE TABLE IF NOT EXISTS companies (id bigint PRIMARY KEY, name text NOT NULL, crm_id text);
    CREATE TABLE IF NOT EXISTS contacts (
        id bigint PRIMARY KEY, name text NOT NULL, company_id bigint, crm_id text);
    CREATE TABLE IF NOT EXISTS deals (
        id bigint PRIMARY KEY, name text NOT NULL, amount integer NOT NULL,
        company_id bigint, contact_id bigint, crm_id text);
"""
# Each comes before what it needs, as events of different lanes may.
SEED = """
    INSERT INTO deals VALUES (1, 'Anvils', 900, 1, 1), (2, 'Rockets', 5000, 2, NULL);
    INSERT INTO contacts VALUES (1, 'Ann', 1), (2, 'Bob', 2);
    INSERT INTO companies VALUES (1, 'Acme'), (2, 'Globex');
"""
KINDS = ("companies", "contacts", "deals")
WRITE_BACK_SECONDS = 60


def sql(statement):
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def crm(method, path):
    return httpx.request(method, f"{os.environ['CRM_URL']}/{path}", trust_env=False, timeout=30).json()


def show():
    """Each record of the CRM, beside the row that holds its id."""
    rows = " UNION ALL ".join(f"SELECT crm_id, '{kind} ' || id FROM {kind}" for kind in KINDS)
    deadline = time.monotonic() + WRITE_BACK_SECONDS
    while None in (ours := dict(sql(rows))) and time.monotonic() < deadline:
        time.sleep(0.2)  # An id is written back a moment after its call.
    records = {record["id"]: record for kind in KINDS for record in crm("GET", kind)["results"]}
    for id, record in sorted(records.items(), key=lambda item: ours.get(item[0], "")):
        related = [records.get(record.get(role), {}).get("name") for role in ("company", "contact")]
        facts = [record["name"], record.get("amount"), *related]
        print(f"{ours.get(id, 'no row')}: {', '.join(str(fact) for fact in facts if fact)}")


COMMANDS = {
    "create": (lambda: sql(TABLES), "create the tables"),
    "seed": (lambda: sql(SEED), "write two companies, two contacts and two deals"),
    "sql": (sql, "run a statement in Postgres"),
    "show": (show, "print what the CRM has"),
    "lose-next-reply": (lambda: crm("POST", "lose-next-reply"), "have the CRM hang up after its next create"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {name: commands.add_parser(name, help=text) for name, (_, text) in COMMANDS.items()}
    parsers["sql"].add_argument("statement")
    arguments = vars(parser.parse_args())
    if missing := {"DATABASE_URL", "CRM_URL"} - os.environ.keys():
        parser.error(f"{min(missing)} is not set; see the first commands in README.md")
    COMMANDS[arguments.pop("command")][0](**arguments)
