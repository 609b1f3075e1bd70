"""Says in plain words why a model refused its input, without repeating a value that may be secret."""

import re
import unicodedata
from typing import get_args

from pydantic import BaseModel, ValidationError

from ...runtime.errors import suggest


def keys_of(model: type[BaseModel]) -> tuple[str, ...]:
    return tuple(field.alias or name for name, field in model.model_fields.items())


def explain(model: type[BaseModel], error: ValidationError) -> tuple[str, str]:
    """The dotted key and the problem. An unknown key comes first: it is often why another is missing."""
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = [str(part) for part in first["loc"]]
    context = first.get("ctx", {})
    match first["type"]:
        case "extra_forbidden":
            problem = f"unknown key; {suggest(path[-1], keys_of(_nested(model, path[:-1])))}"
        case "missing":
            problem = "is required"
        case "value_error":
            problem = str(context["error"])
        case "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            problem = f"not a valid choice; {suggest(str(first['input']), choices)}"
        case "model_type" | "dict_type":
            problem = "must be a table of keys and values"
        case "tuple_type" | "list_type":
            problem = "must be a list"
        case _:
            problem = first["msg"].replace("Input should", "must").replace("String should", "must")
    return ".".join(path), problem


def explain_syntax(text: str, error: BaseException) -> str:
    """A chat or a word processor swaps quotes and spaces for characters that look the same."""
    if place := re.search(r"at line (\d+), column (\d+)", str(error)):
        line = text.split("\n")[int(place[1]) - 1]
        if line.lstrip().startswith("```"):
            return f"line {place[1]} is a Markdown fence; remove it"
        char = line[int(place[2]) - 1 :][:1]
        if not char.isascii() and not char.isalnum():
            name = f"U+{ord(char):04X} {unicodedata.name(char, '')}".strip()
            return f"line {place[1]} has {name} in column {place[2]}; type it again in plain ASCII"
    return str(error)


def _nested(model: type[BaseModel], path: list[str]) -> type[BaseModel]:
    for part in path:
        if field := model.model_fields.get(part):
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    model = kind
    return model
