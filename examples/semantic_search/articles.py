"""The application's side of the example: it writes to Postgres alone, and searches Qdrant."""

import argparse
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
from qdrant_client import QdrantClient, models

DATA = Path(__file__).parent / "data"
COLLECTION = "articles"
TABLE = """
    CREATE TABLE IF NOT EXISTS articles (
        id bigint PRIMARY KEY, title text NOT NULL, body text NOT NULL,
        published boolean NOT NULL DEFAULT true)
"""
ARTICLES = [
    (1, "Resetting your password", "Use the link on the sign-in page and we will email you a new one."),
    (2, "Refunds", "Return an item within 30 days and we will repay the full price."),
    (3, "Delivery times", "Parcels leave our warehouse within a day and arrive within three."),
    (4, "Caring for cast iron", "Dry the pan after washing and rub it with oil so that it does not rust."),
]


def create():
    from embedding import embed

    sql(TABLE)
    with closing(QdrantClient(path=str(DATA))) as client:
        if not client.collection_exists(COLLECTION):
            vectors = models.VectorParams(size=len(embed("")), distance=models.Distance.COSINE)
            client.create_collection(COLLECTION, vectors)


def seed():
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        connection.cursor().executemany(
            "INSERT INTO articles VALUES (%s, %s, %s) ON CONFLICT (id) DO UPDATE "
            "SET title = excluded.title, body = excluded.body, published = true",
            ARTICLES,
        )


def sql(statement):
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        connection.execute(statement)


def search(question):
    from embedding import embed

    with tempfile.TemporaryDirectory() as folder:
        snapshot(Path(folder))
        with closing(QdrantClient(path=folder)) as client:
            for hit in client.query_points(COLLECTION, embed(question), limit=3).points:
                print(f"{hit.score:5.2f}  {hit.payload['title']}")


def snapshot(folder):
    """Local mode lets only the worker open its folder, so a search reads a copy. A server needs none."""
    if not DATA.exists():
        raise SystemExit("there is no collection yet; run: python articles.py create")
    shutil.copytree(DATA, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.sqlite*"))
    for file in DATA.rglob("*.sqlite"):
        with (
            closing(sqlite3.connect(file)) as source,
            closing(sqlite3.connect(folder / file.relative_to(DATA))) as copy,
        ):
            source.backup(copy)  # Unlike a copy of the file, it cannot catch half a write.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("create", help="create the table and the collection")
    commands.add_parser("seed", help="write four articles to the table")
    commands.add_parser("sql", help="run a statement in Postgres").add_argument("statement")
    commands.add_parser("search", help="print the three nearest articles").add_argument("question")
    arguments = vars(parser.parse_args())
    command = {"create": create, "seed": seed, "sql": sql, "search": search}[arguments.pop("command")]
    if command is not search and "DATABASE_URL" not in os.environ:
        parser.error('DATABASE_URL is not set; run: eval "$(laneway dev env)"')
    command(**arguments)
