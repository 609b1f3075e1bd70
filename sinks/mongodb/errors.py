"""Which MongoDB errors are one event's fault, and which would stop any event."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pymongo import errors

from ...runtime.errors import describe
from ..base import Failure, Reject, Retry, Unavailable

_WRITE_CONFLICT, _VALIDATION, _DUPLICATE = 112, 121, 11000
#: Parallel arrays and the like; an ambiguous or hashed array; 2d and 2dsphere points; a text's language.
_NOT_INDEXABLE = (171, 201, 16746, 16766, 13027, 13068, 16804, 16755, 17261, 17262)
#: A router cannot place a replacement by its _id alone, or cannot move it to another shard in a batch.
_NEEDS_SHARD_KEY = (54, 61, 72, 31025)
#: By the server's numbers, of which error_codes.yml names only some. Its texts for these quote the document.
_FAULTS = {
    **dict.fromkeys(
        (2, 14, 22, 52, 53, 55, 56, 57, 66), ("invalid_value", "has a field that is not allowed")
    ),
    **dict.fromkeys(_NOT_INDEXABLE, ("not_indexable", "does not fit one of the indexes")),
    **dict.fromkeys((10334, 17419, 17420), ("too_large", "is too large")),
    61: ("invalid_value", "has an array in its shard key"),
    15: ("too_deep", "is nested too deeply"),
}
_TOO_LARGE_FOR_ONE_TRANSACTION = (257, 388)
_SLOW = ("timeout", "check the server and the network, or raise the target's timeout")
_READ_ONLY = ("read_only", "point url at a primary that accepts writes")
_CAUSES = {
    13: ("permission_denied", "give the user in url the role readWrite on the database"),
    18: ("authentication", "correct the user, the password and authSource in url"),
    **dict.fromkeys((24, 50, 262, 290), _SLOW),
    **dict.fromkeys((64, 100), ("no_majority", "bring back a majority of the replica set")),
    371: _READ_ONLY,
    **dict.fromkeys((12501, 14031), ("full", "free some disk space on the server")),
}


def is_conflict(error: errors.PyMongoError) -> bool:
    """Whether the transaction lost to another one, or was aborted, so that it can simply be run again."""
    if isinstance(error, errors.ConnectionFailure):
        return False
    code = _reported(error).get("code")
    transient = error.has_error_label("TransientTransactionError")
    return code == _WRITE_CONFLICT or (transient and code not in (*_CAUSES, *_TOO_LARGE_FOR_ONE_TRANSACTION))


def needs_shard_key(error: errors.PyMongoError) -> bool:
    return _reported(error).get("code") in _NEEDS_SHARD_KEY


def failure(error: errors.PyMongoError, collection: str) -> Failure:
    """For an error in writing events. One that names no event makes the runtime halve the batch."""
    found = _reported(error)
    code = found.get("code")
    if code == _VALIDATION:
        fields = ", ".join(sorted(set(_blamed(found.get("errInfo")))))
        blame = f" because of: {fields}" if fields else ""
        return Reject(
            describe(f"the validator of {collection} refuses the document{blame}"), code="validation"
        )
    if code == _DUPLICATE:
        fields = ", ".join(found.get("keyPattern", ["fields"]))
        # The document that holds the value may be about to give it up, in another lane.
        return Retry(
            describe(f"another document in {collection} has the same {fields}"), code="duplicate_key"
        )
    if code in _TOO_LARGE_FOR_ONE_TRANSACTION:
        return Retry(f"the write to {collection} does not fit the server's cache", code="too_large")
    if code in _FAULTS:
        word, problem = _FAULTS[code]
        return Reject(f"the document for {collection} {problem} (MongoDB error {code})", code=word)
    return outage(error, collection)


def outage(error: errors.PyMongoError, collection: str) -> Unavailable:
    found = _reported(error)
    code = found.get("code", 0)
    # What follows these words is the client's settings, or the command with its documents.
    said = re.split(
        r" \(configured timeouts|, Timeout: | to execute command", found.get("errmsg") or str(error)
    )[0]
    if isinstance(error, errors.NotPrimaryError):
        word, fix = _READ_ONLY
    elif isinstance(error, errors.NetworkTimeout):
        word, fix = _SLOW
    elif isinstance(error, errors.ConnectionFailure | errors.ConfigurationError):
        word, fix = "unreachable", "check that it runs and has a primary, and that url is right"
    elif code in _CAUSES:
        word, fix = _CAUSES[code]
    else:
        if "op" in found:  # An unknown error about one document may quote it.
            said = "a write failed"
        word, fix = "unavailable", f"look for error {code} in the server's log" if code else "see its log"
    return Unavailable(f"MongoDB collection {collection}: {describe(said).rstrip('.')}; {fix}", code=word)


def _reported(error: errors.PyMongoError) -> Mapping[str, Any]:
    details = getattr(error, "details", None)
    if not isinstance(details, Mapping):
        return {}
    return next(iter(details.get("writeErrors") or details.get("writeConcernErrors") or ()), details)


def _blamed(details: Any) -> Iterator[str]:
    """The fields that a validator's report names. The values in it are left alone."""
    if isinstance(details, list):
        for item in details:
            yield from _blamed(item)
    elif isinstance(details, Mapping):
        for name, item in details.items():
            if name == "propertyName":
                yield item
            elif name in ("missingProperties", "additionalProperties"):
                yield from item
            elif name == "specifiedAs":
                if "consideredValue" in details or "consideredValues" in details:
                    yield from (field for field in item if field != details.get("operatorName"))
            elif not name.startswith(("considered", "failingDocument", "duplicatedValue")):
                yield from _blamed(item)
