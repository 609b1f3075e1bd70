"""The format of the admin and results topics: Avro single objects, or plain JSON."""

import io
import json
import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import webencodings  # type: ignore[import-untyped]

from ...runtime.errors import LanewayError, describe
from ..avro.framing import MARKER, SINGLE_OBJECT_BYTES
from ..avro.schema import AvroSchema
from ..events.event import exact_encoder, exact_json
from ..job_commands import JobCommand, JobReceipt
from . import MAX_ID_BYTES, Command, Receipt, Refusal, checked_text, validated

MAX_COMMAND_BYTES = 262_144
_COMMAND_V1, _COMMAND, _JOB_COMMAND, _RECEIPT, _JOB_RECEIPT = (
    AvroSchema((Path(__file__).parents[1] / f"{name}.avsc").read_bytes(), f"{name}.avsc")
    for name in ("command.v1", "command.v2", "job_command.v1", "receipt.v1", "job_receipt.v1")
)
_LEADING_ID = re.compile(r'\s*\{\s*"id"\s*:\s*("(?:[^"\\]|\\.){1,2000}")')
_EXAMPLE = '{"id": "any unique text", "command": "requeue", "all": true}'


def is_avro(value: bytes) -> bool:
    return value.startswith(MARKER)


def write_command(command: Command | JobCommand) -> bytes:
    """In the oldest format that can say it, which an agent of an earlier release reads too."""
    if isinstance(command, JobCommand):
        intent = None if command.intent is None else exact_encoder.encode(command.intent).decode()
        return _JOB_COMMAND.write(dict(command) | {"intent": intent})
    schema = _COMMAND if command.command == "resolve" else _COMMAND_V1
    return schema.write(command.model_dump(), disable_tuple_notation=True)


def read_command(value: bytes) -> Command | JobCommand:
    """Raises Refusal, and nothing else."""
    try:
        if len(value) > MAX_COMMAND_BYTES:
            raise ValueError(f"a command has at most {MAX_COMMAND_BYTES} bytes, not {len(value)}; split it")
        fields = _from_avro(value) if is_avro(value) else _from_json(value)
    except ValueError as error:
        raise Refusal(describe(error)) from None
    if str(fields.get("command")).strip().lower() == "job":
        return validated(JobCommand, fields)
    return validated(Command, fields)


def salvage_id(value: bytes) -> str | None:
    """The id of a refused command, so that its sender finds the receipt."""
    found: object = None
    if is_avro(value):
        with suppress(Exception):  # Every version of a command starts with its id, if it is not damaged.
            found = fastavro.schemaless_reader(io.BytesIO(value[SINGLE_OBJECT_BYTES:]), "string")
    else:
        with suppress(ValueError, RecursionError, AttributeError):
            text = _text(value[: 8 * MAX_COMMAND_BYTES], errors="replace")
            leading = _LEADING_ID.match(text)
            found = json.loads(leading[1]) if leading else json.loads(text).get("id")
    try:
        return checked_text(str(found) if type(found) is int else found, MAX_ID_BYTES)
    except ValueError:
        return None


def write_receipt(receipt: Receipt, as_avro: bool) -> bytes:
    if as_avro:
        return (_JOB_RECEIPT if isinstance(receipt, JobReceipt) else _RECEIPT).write(receipt.model_dump())
    return json.dumps(receipt.model_dump(exclude_defaults=True)).encode()


def read_receipt(value: bytes) -> Receipt:
    try:
        fields = _single_object(value, _RECEIPT, _JOB_RECEIPT) if is_avro(value) else json.loads(value)
        return validated(JobReceipt if isinstance(fields, dict) and "job" in fields else Receipt, fields)
    except (ValueError, Refusal) as error:
        raise LanewayError(f"the receipt cannot be read: {describe(error)}") from None


def _single_object(value: bytes, latest: AvroSchema, *others: AvroSchema) -> dict[str, Any]:
    for schema in (latest, *others):
        if value.startswith(schema.header):
            return dict(schema.datum(value, SINGLE_OBJECT_BYTES))
    raise ValueError(
        f"the Avro schema fingerprint {value[2:SINGLE_OBJECT_BYTES].hex()} is unknown; write with "
        f"{latest.origin} ({latest.header[2:].hex()}), or upgrade Laneway"
    )


def _from_avro(value: bytes) -> dict[str, Any]:
    fields = _single_object(value, _COMMAND, _COMMAND_V1, _JOB_COMMAND)
    try:
        if fields.get("intent"):
            fields["intent"] = exact_json.decode(fields["intent"])
    except (ValueError, ArithmeticError, RecursionError):
        raise ValueError("intent: must be the text of a JSON object") from None
    if fields.get("select"):  # Avro has no way but null to leave a filter out.
        fields["select"] = {name: each for name, each in fields["select"].items() if each is not None}
    return fields


def _from_json(value: bytes) -> dict[str, Any]:
    if not value.strip():
        raise ValueError(f"the record is empty; send a command such as {_EXAMPLE}")
    if value.startswith((b"\0", b"Obj\x01")):
        raise ValueError(
            "this looks like Avro in a schema registry's framing or in a container file; "
            "use Avro's single-object encoding, or JSON"
        )
    try:
        fields = json.loads(
            _text(value), object_pairs_hook=_each_key_once, parse_int=_integer, parse_float=_fraction
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8; send UTF-8 JSON, or Avro") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}; send one whole object in each record") from None
    except RecursionError:
        raise ValueError(f"the JSON is nested too deeply; a command looks like {_EXAMPLE}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"a command is a JSON object, such as {_EXAMPLE}")
    return fields


def _text(value: bytes, errors: str = "strict") -> str:
    return str(webencodings.decode(value, "utf-8", errors)[0])


def _integer(digits: str) -> int:
    if len(digits) > 20:
        raise ValueError(f"the number {digits:.20}... is too large")
    return int(digits)


def _fraction(text: str) -> Decimal:
    try:
        return Decimal(text)
    except ArithmeticError:
        raise ValueError(f"the number {text:.20}... is too large") from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key:.100}: is given twice; keep one")
        fields[key] = value
    return fields
