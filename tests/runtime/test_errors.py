from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneway.runtime import errors
from laneway.runtime.errors import MAX_ERROR_CHARS, describe, printable, redact, remember_secrets
from tests.schemas.properties import seeded

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    monkeypatch.setattr(errors, "_secrets", set())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at redis://:hunter2@host/0", "at redis://:***@host/0"),
        ("postgresql://app:a@b/c@host/db", "postgresql://app:***@host/db"),
        (r"host=h password='a b\' c' user=u", "host=h password=*** user=u"),
        ("https://host/?password=abc&x=1", "https://host/?password=***&x=1"),
        ("http://host:8083/path", "http://host:8083/path"),
    ],
)
def test_passwords_are_masked_by_their_place(text, shown):
    assert redact(text) == shown


def test_a_password_that_is_one_of_our_own_words_does_not_shred_messages():
    remember_secrets("postgres.dsn", "postgresql://app:laneway@host/db")
    remember_secrets("ledger.dsn", "postgresql://app:postgres@host/db")
    assert redact("postgres.dsn: run `laneway init`") == "postgres.dsn: run `laneway init`"
    assert redact("postgresql://app:laneway@host/db") == "postgresql://app:***@host/db"


@seeded
@given(st.text(min_size=1, max_size=20))
def test_a_configured_password_is_masked_in_either_form(ending):
    password = "s3cr3t" + ending
    remember_secrets("dsn", f"postgresql://app:{quote(password, safe='')}@host/db")
    assert "s3cr3t" not in describe(f"refused {password} and {quote(password, safe='')}.")


def test_a_secret_is_not_cut_in_two_before_it_is_masked():
    remember_secrets("token", "s3cr3t-and-more")
    for padding in range(MAX_ERROR_CHARS * 8 - 20, MAX_ERROR_CHARS * 8):
        assert "s3cr" not in describe(" " * padding + "s3cr3t-and-more")


@seeded
@given(st.text(st.characters(exclude_categories=())), st.sampled_from([1, 500]))
def test_a_description_is_one_bounded_line_that_postgres_can_store(text, times):
    line = describe(text * times)
    assert len(line.encode().decode()) <= MAX_ERROR_CHARS
    assert not {"\0", "\n", "\r"} & set(line)
    assert printable(text).isprintable()


def test_escapes_are_shown_and_not_obeyed():
    assert printable("é\x1b[2J\n\u202e[red]") == r"é\x1b[2J\n\u202e[red]"
