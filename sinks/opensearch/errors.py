"""Which of a search server's errors are one document's fault, and which would stop any document."""

import re
from collections.abc import Mapping
from typing import Any

from ...runtime.errors import describe
from ..base import Failure, Reject, Unavailable

_DOCUMENT_ERRORS = {
    "document_parsing_exception": "mapping",
    "mapper_exception": "mapping",
    "mapper_parsing_exception": "mapping",
    "strict_dynamic_mapping_exception": "unknown_field",
    "illegal_argument_exception": "mapping",
}
#: What an ingest pipeline makes of one document, some with status 500. The answer does not name the pipeline,
#: so a processor's illegal argument cannot be told from the mapping's.
_PIPELINE_ERRORS = ("script_exception", "fail_processor_exception", "find_match", "parse_exception")
_SHARD_IS_FULL = "[Nn]umber of documents in the (index|shard) cannot exceed"
_PLACE = re.compile(r"^\[-?\d+:-?\d+\] ")  # Elasticsearch begins with the line and the column.
# These come as illegal arguments too, for every document.
_SETUP = re.compile(
    rf"pipeline with id \[.*\] does not exist|no write index is defined|Alias \[|{_SHARD_IS_FULL}"
)
# Reasons quote values, so only the parts that are known to hold none are passed on.
_SAFE = re.compile(
    r"failed to parse field \[.*?\] of type \[\w+\]"
    r"|mapping set to \w+, dynamic introduction of \[.*\] within \[.*\] is not allowed"
    r'|Document contains at least one immense term in field=".*?"'
    r"|object mapping for \[.*\] tried to parse field \[.*\] as object, but found a concrete value"
    r"|mapper \[.*\] cannot be changed from type \[\w+\] to \[\w+\]"
    r"|Could not dynamically add mapping for field \[.*?\]"
    r"|Limit of [a-z ]+ \[\d+\]( in index \[.*\])? has been exceeded"
    r"|The number of nested documents has exceeded the allowed limit of \[\d+\]"
    r"|field name cannot (be an empty string|contain only [a-z ]+(\[\.\])?)"
    r"|Duplicate field '.*'"
)
_BY_STATUS = {
    401: ("authentication", "correct the target's credentials"),
    403: ("permission_denied", "grant that right to the target's user"),
    429: ("overloaded", "lower the target's batch_size, or give the cluster more capacity"),
}


def item_failure(index: str, status: int, error: Mapping[str, Any]) -> Failure:
    """The answer to one document of a bulk request."""
    kind = error.get("type", "")
    if kind in _PIPELINE_ERRORS and status in (400, 500):
        return Reject(
            f"the ingest pipeline of '{index}' failed with {kind}; correct the record or the pipeline",
            code="pipeline",
        )
    if status != 400 or kind not in _DOCUMENT_ERRORS or _SETUP.match(error.get("reason") or ""):
        return outage(index, status, error)
    cause = error
    while not (safe := _SAFE.match(_PLACE.sub("", cause.get("reason") or ""))) and "caused_by" in cause:
        cause = cause["caused_by"]
    problem = safe[0] if safe else cause.get("type")
    rules = "mapping" if safe or kind != "illegal_argument_exception" else "mapping or ingest pipeline"
    return Reject(
        describe(f"'{index}' refused the document: {problem}; correct the record or the index's {rules}"),
        code=_DOCUMENT_ERRORS[kind],
    )


def outage(index: str, status: int, error: object) -> Unavailable:
    details = error if isinstance(error, Mapping) else {}
    kind, reason = details.get("type", ""), details.get("reason") or f"HTTP status {status}"
    code, fix = _BY_STATUS.get(status, ("unavailable", "see the cluster's health and logs"))
    if kind == "index_not_found_exception":
        code, fix = "missing_index", "create the index, with your mapping"
    elif kind == "index_closed_exception":
        code, fix = "closed_index", "open the index"
    elif kind == "cluster_block_exception" and "disk usage" in reason:
        code, fix = "full", "free some disk space on the cluster"
    elif kind == "cluster_block_exception" and status == 403:
        code, fix = "read_only", "remove the block"
    elif re.match(_SHARD_IS_FULL, reason):
        code, fix = "full", "split the index into more shards"
    return Unavailable(describe(f"cannot use the index '{index}': {reason}; {fix}"), code=code)
