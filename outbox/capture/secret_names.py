"""Which columns look as if they held a secret. `fields_of` in SQL does the same to later ones."""

import re

_WORDS = (
    "[a-z]*passw(or)?d[a-z]*|pwd|pass_?(phrase|code|hash)|pw_hash|[a-z]*secrets?|[a-z]*token|credentials?"
    "|(api|private|access|secret|signing|encryption|auth|session|master)_?keys?"
    "|(api|access|refresh|auth|session)_?tokens|(recovery|backup)_codes?|t?otp|cvv|cvc|ssn|card_number"
)
#: A name that ends in one of these says something about a secret, and is not one.
_ABOUT = (
    "at|on|date|time|ids?|count|type|kind|name|length|expiry|expires|ttl|endpoint|version|status|policy|limit"
    "|usage|price|cost|symbol|address|balance|amount|last4|last_four|prefix|required|enabled|attempts|scopes?"
)
#: For a name in lower case, with `_` around each word. Python and Postgres read it alike.
PATTERN = f"^(?!_(is|has)_)(?!.*_({_ABOUT})_$)(.*_({_WORDS})[0-9]*_|.*_(salt|pass|pin)_$|_tokens_$)"
#: Of `pg_type.typcategory`: booleans, dates, enums and intervals.
_HARMLESS = frozenset("BDET")


def looks_secret(column: str, category: str) -> bool:
    words = re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", column).lower()
    return category not in _HARMLESS and bool(re.match(PATTERN, re.sub(r"[^a-z0-9]+", "_", f"_{words}_")))
