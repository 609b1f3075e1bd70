"""Whether one schema can read all that another wrote, by the rules of Avro's schema resolution."""

from collections.abc import Iterator

from .schema import AvroSchema, Node

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}


def unreadable(reader: AvroSchema, writer: AvroSchema) -> list[str]:
    """What stands in the way, field by field.

    Unlike Avro, this counts a change of logical type or of scale: the bytes would be read, and mean another
    value.
    """
    return list(_problems(reader.root, writer.root, "", set()))


def _problems(reader: Node, writer: Node, path: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    place = f"the field '{path.removeprefix('.')}'" if path else "the record"
    if writer["type"] == "union":
        for branch in writer["branches"]:
            yield from _problems(reader, branch, path, seen)
        return
    fitting = [each for each in reader.get("branches", [reader]) if _matches(each, writer)]
    found = min(fitting, key=lambda each: each["type"] != writer["type"], default=None)
    if found is None or not _same_meaning(found, writer):
        yield f"{place} is written as {_words(writer)}, and read as {_words(reader)}"
    elif found["type"] == "array":
        yield from _problems(found["items"], writer["items"], f"{path}[]", seen)
    elif found["type"] == "map":
        yield from _problems(found["values"], writer["values"], f"{path}.*", seen)
    elif found["type"] == "enum":
        if "default" not in found and (lost := [s for s in writer["symbols"] if s not in found["symbols"]]):
            yield f"{place} can be {', '.join(lost)}, which the reader's enum lacks; give the enum a default"
    elif found["type"] == "record" and (found["name"], writer["name"]) not in seen:
        seen.add((found["name"], writer["name"]))
        written = {field["name"]: field["type"] for field in writer["fields"]}
        for field in found["fields"]:
            inner = f"{path}.{field['name']}"
            if names := [name for name in (field["name"], *field.get("aliases", ())) if name in written]:
                yield from _problems(field["type"], written[names[0]], inner, seen)
            elif "default" not in field:
                yield f"the field '{inner.removeprefix('.')}' is not written, and has no default"


def _matches(reader: Node, writer: Node) -> bool:
    if reader["type"] != writer["type"]:
        return reader["type"] in _PROMOTIONS.get(writer["type"], ())
    if reader["type"] not in ("record", "enum", "fixed"):
        return True
    names = {name.rpartition(".")[2] for name in (reader["name"], *reader.get("aliases", ()))}
    return writer["name"].rpartition(".")[2] in names and reader.get("size") == writer.get("size")


def _same_meaning(reader: Node, writer: Node) -> bool:
    return bool(
        reader.get("logicalType") == writer.get("logicalType")
        and reader.get("scale", 0) == writer.get("scale", 0)
        and reader.get("precision", 0) >= writer.get("precision", 0)
    )


def _words(node: Node) -> str:
    if node["type"] == "union":
        return " or ".join(map(_words, node["branches"]))
    if node.get("logicalType") == "decimal":
        return f"decimal({node['precision']}, {node.get('scale', 0)})"
    size = f" of {node['size']} bytes" if "size" in node else ""
    return f"{node.get('logicalType') or node.get('name') or node['type']}{size}"
