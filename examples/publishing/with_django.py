"""Saves a note and publishes it, in one Django transaction."""

import os

import django
from django.conf import settings
from django.db import models, transaction
from psycopg.conninfo import conninfo_to_dict

from laneway.outbox.django import publish

# A project has this in its settings.py.
options = conninfo_to_dict(os.environ["DATABASE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
settings.configure(DATABASES={"default": database})
django.setup()


class Note(models.Model):
    id = models.BigAutoField(primary_key=True)
    text = models.TextField()

    class Meta:
        app_label = "notes"
        db_table = "notes"


def add_note(text):
    with transaction.atomic():
        note = Note.objects.create(text=text)
        return publish("note", {"id": note.id, "text": note.text})


if __name__ == "__main__":
    print(add_note("from Django"))
