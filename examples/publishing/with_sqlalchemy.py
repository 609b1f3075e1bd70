"""Saves a note and publishes it, in one SQLAlchemy transaction: first sync, then async."""

import asyncio
import os

from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from laneway.outbox.sqlalchemy import apublish, publish


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]


def add_note(session, text):
    session.add(note := Note(text=text))
    session.flush()  # The database gives the id.
    return publish(session, "note", {"id": note.id, "text": note.text})


async def add_note_async(session, text):
    session.add(note := Note(text=text))
    await session.flush()
    return await apublish(session, "note", {"id": note.id, "text": note.text})


def main(url):
    engine = create_engine(url)
    with Session(engine) as session, session.begin():
        print(add_note(session, "from SQLAlchemy"))
    engine.dispose()


async def main_async(url):
    engine = create_async_engine(url)
    async with AsyncSession(engine) as session, session.begin():
        print(await add_note_async(session, "from async SQLAlchemy"))
    await engine.dispose()


if __name__ == "__main__":
    url = make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg")
    main(url)
    asyncio.run(main_async(url))
