"""Errors that are meant for a person, and the scrubbing that keeps secrets out of them."""

import difflib
import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote

MAX_ERROR_CHARS = 1000
_MIN_SECRET_CHARS = 4  # Masking anything shorter would shred the message and so reveal the secret.
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)(\S+)(?=@)")
_NAMED_PASSWORD = re.compile(r"""(?i)(password\s*=\s*)('(?:\\.|[^'\\])*'|"[^"]*"|[^\s&]+)""")
_SECRET_SETTING = re.compile(r"(?i)password|secret|token|key\.pem|api_?key|jaas")
# Common as passwords on a laptop. Masking them in prose would do the same, so only their place masks them.
_OWN_WORDS = frozenset({"laneway", "postgres", "postgresql", "redis", "kafka", "password"})
_secrets: set[str] = set()


class LanewayError(Exception):
    """A failure whose message names the cause and the fix. It is shown without a traceback."""


class ConfigError(LanewayError):
    """The configuration is wrong."""


class MissingVariable(ConfigError):
    """A setting that is needed now refers to an environment variable that is not set."""


class Halt(LanewayError):
    """A promise cannot be kept, so the affected part stops until an operator repairs it."""


def remember_secrets(setting: str, value: str) -> None:
    """Note whatever is secret in a setting, so that `redact` masks it wherever a driver echoes it."""
    found = [value] if _SECRET_SETTING.search(setting) else []
    for pattern in (_URL_PASSWORD, _NAMED_PASSWORD):
        found += [match[2].strip("'\"") for match in pattern.finditer(value)]
    for secret in found:
        forms = {secret, unquote(secret)} - _OWN_WORDS
        _secrets.update(form for form in forms if len(form) >= _MIN_SECRET_CHARS)


def redact(text: str) -> str:
    return _NAMED_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***", _without_known(text)))


def _without_known(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def describe(error: BaseException | str) -> str:
    """One bounded line without secrets, fit for a log, a header or a Postgres text column."""
    text = _without_known(str(error) or type(error).__name__)  # Before a cut can halve one.
    line = " ".join(redact(text[: MAX_ERROR_CHARS * 8]).replace("\0", "\\0").split())
    line = line.encode(errors="backslashreplace").decode()
    return line if len(line) <= MAX_ERROR_CHARS else line[: MAX_ERROR_CHARS - 3] + "..."


def printable(text: str) -> str:
    """Users' text as a terminal may be given it: control characters are shown, not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def nearest(word: str, valid: Iterable[str]) -> str | None:
    spellings = {choice.lower(): choice for choice in valid}
    close = difflib.get_close_matches(word.strip().lower()[:200], spellings, n=1)
    return spellings[close[0]] if close else None


def suggest(word: str, valid: Collection[str]) -> str:
    """The end of a sentence about an unknown word: its nearest valid spelling, or else all of them."""
    if spelling := nearest(word, valid):
        return f"did you mean '{spelling}'?"
    return f"choose from: {', '.join(sorted(valid))}" if valid else "none is defined"
