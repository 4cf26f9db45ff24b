#!/usr/bin/python3 -B
"""usage: scripts/reference.py [DIRECTORY]

Writes api.md from api/openapi.yaml, and cli.md from `build/cloche --describe`, into DIRECTORY.
The default is docs/reference. Run scripts/build first.
"""

import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

TOP = Path(__file__).resolve().parents[1]
METHODS = ("get", "post", "put", "patch", "delete")

# A route belongs to the first section whose pattern its path matches.
VM = r"/v1/vms/\{vm\}"
SECTIONS = {
    "Commands and processes": rf"{VM}/(exec|shells|processes|ports)",
    "Files": rf"{VM}/(files|stat$|dir|rename|links|watches|archive)",
    "Snapshots": rf"{VM}/(snapshots|reset|fork)|/v1/snapshots",
    "Images and builds": rf"{VM}/(images|commit)|/v1/(images|builds)",
    "Network and secrets": rf"{VM}/network|/v1/secrets",
    "Sharing": rf"{VM}/(tokens|shares)|/v1/(front|signatures|ssh-)",
    "Several hosts": rf"{VM}/move|/v1/(hosts|drain|peer|storage/collect)",
    "Volumes and storage": r"/v1/(volumes|storage)",
    "Tokens and approvals": r"/v1/(token|approvals)",
    "VMs": r"/v1/vms",
    "The daemon": r"",
}

Json = dict[str, Any]


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def prose(text: str) -> str:
    """As one line of Markdown, in which a page of the manual is a link."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = (re.sub(r"([*<\[])", r"\\\1", part) for part in parts[::2])
    return re.sub(r"\bdocs/([\w/-]+\.md)", r"[\1](../\1)", "".join(parts))


def sentence(text: str) -> str:
    return prose(text).removesuffix(".") + "." if text else ""


def paragraph(*texts: str) -> Iterator[str]:
    if text := " ".join(filter(None, texts)):
        yield textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def table(header: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    if len(lines) > 1:
        lines.insert(1, " | ".join("---" for _ in header))
        yield "\n".join(f"| {line} |" for line in lines)


def code(value: Any) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def bounds(schema: Json) -> Iterator[str]:
    units = {"imum": "", "Length": " bytes", "Items": " items", "Properties": " entries"}
    for suffix, unit in units.items():
        least, most = schema.get(f"min{suffix}"), schema.get(f"max{suffix}")
        if least is not None and most is not None:
            yield f"From {least:,} to {most:,}{unit}."
        elif most is not None:
            yield f"At most {most:,}{unit}."
        elif least is not None and not unit:
            yield f"At least {least:,}."
    if "pattern" in schema:
        yield f"Matches {code(schema['pattern'])}."
    if "default" in schema:
        yield f"Default: {code(schema['default'])}."


def type_of(schema: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{anchor(name)}-type)"
    if "const" in schema:
        return code(schema["const"])
    if "enum" in schema:
        return ", ".join(map(code, schema["enum"]))
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return " or ".join(dict.fromkeys(map(type_of, choices)))
    names = {"array": f"list of {type_of(schema['items'])}"} if "items" in schema else {}
    if isinstance(schema.get("additionalProperties"), dict) and "properties" not in schema:
        names["object"] = f"map of {type_of(schema['additionalProperties'])}"
    kinds = schema.get("type", "any")
    kinds = [kinds] if isinstance(kinds, str) else kinds
    return " or ".join(names.get(kind, schema.get("format", kind)) for kind in kinds)


def notes(schema: Json, required: bool = False, description: str = "") -> str:
    texts = ["Required." * required, sentence(description or schema.get("description", ""))]
    return " ".join(filter(None, [*texts, *bounds(schema)]))


def field_rows(schema: Json, prefix: str = "") -> Iterator[list[str]]:
    for name, field in schema.get("properties", {}).items():
        required = name in schema.get("required", [])
        yield [code(prefix + name), type_of(field), notes(field, required)]
        yield from field_rows(field, f"{prefix}{name}.")
        yield from field_rows(field.get("items", {}), f"{prefix}{name}[].")


def fields(schema: Json) -> Iterator[str]:
    yield from table(["Field", "Type", "Notes"], field_rows(schema))
    yield from table(["Field of an item", "Type", "Notes"], field_rows(schema.get("items", {})))
    for choice in schema.get("oneOf", []):
        yield from paragraph(sentence(choice.get("description", "")))
        yield from fields(choice)


def content(lead: str, holder: Json) -> Iterator[str]:
    """A request's body or a response, with the fields of any schema that has no name."""
    schemas = {kind: each.get("schema", {}) for kind, each in holder.get("content", {}).items()}
    forms = [
        f"{type_of(schema)} as {code(kind)}" if schema and "json" in kind else code(kind)
        for kind, schema in schemas.items()
    ]
    form = f"Content: {', or '.join(forms)}." if forms else ""
    yield from paragraph(f"**{lead}.**", sentence(holder.get("description", "")), form)
    for schema in schemas.values():
        yield from paragraph(sentence(schema.get("description", "")))
        yield from fields(schema)
    for name, header in holder.get("headers", {}).items():
        yield from paragraph(f"Header {code(name)}.", sentence(header.get("description", "")))


def callers(operation: Json) -> str:
    scopes = operation["x-scopes"]
    if operation.get("security") == []:
        return "Needs no token."
    if scopes == ["any"]:
        return "Any token may call it."
    return f"Scope: {' or '.join(map(code, scopes))}." if scopes else "For the operator only."


def resolve(document: Json, item: Json) -> Json:
    if "$ref" not in item:
        return item
    _, _, kind, name = item["$ref"].split("/")
    return dict(document["components"][kind][name] | item)


def route(document: Json, path: str, method: str) -> Iterator[str]:
    item = document["paths"][path]
    operation = item[method]
    yield f"### {method.upper()} {path}"
    texts = (sentence(operation.get(key, "")) for key in ("summary", "description"))
    yield from paragraph(*texts, callers(operation))
    rows = []
    for reference in item.get("parameters", []) + operation.get("parameters", []):
        each = resolve(document, reference)
        if each["in"] != "path" or each["name"] != "vm":
            text = notes(each["schema"], each.get("required", False), each.get("description", ""))
            rows.append([code(each["name"]), each["in"], type_of(each["schema"]), text])
    yield from table(["Parameter", "In", "Type", "Notes"], rows)
    if "requestBody" in operation:
        yield from content("Request", resolve(document, operation["requestBody"]))
    for status, response in operation["responses"].items():
        if status not in ("4XX", "5XX"):
            yield from content(f"Response {status}", resolve(document, response))


def api_page(document: Json) -> Iterator[str]:
    yield "# API reference"
    yield from paragraph(
        "`scripts/reference.py` writes this page from",
        "[`api/openapi.yaml`](../../api/openapi.yaml).",
        "[Using the API](../api.md) has examples, and lists the error codes.",
        "In a path, `{vm}` is the id or the name of a VM.",
        "A 4xx or 5xx response has an [Error](#error-type) in its field `error`.",
        "In a response, a required field is one that is always present.",
        "A token needs one of the route's [scopes](../access.md#scopes).",
    )
    # The first paragraph is a title. What the document says of its own syntax does not apply here.
    for text in document["info"]["description"].split("\n\n")[1:]:
        if "`x-" not in text:
            yield from paragraph(prose(text))
    sections: dict[str, list[tuple[str, str]]] = {}
    for path, item in document["paths"].items():
        title = next(title for title, pattern in SECTIONS.items() if re.match(pattern, path))
        sections.setdefault(title, []).extend((path, each) for each in item if each in METHODS)
    yield "\n".join(f"- [{title}](#{anchor(title)})" for title in [*sections, "Types"])
    for title, routes in sections.items():
        yield f"## {title}"
        rows = []
        for path, method in routes:
            name, summary = f"{method.upper()} {path}", document["paths"][path][method]["summary"]
            rows.append([f"[`{name}`](#{anchor(name)})", prose(summary)])
        yield from table(["Route", "Purpose"], rows)
        for path, method in routes:
            yield from route(document, path, method)
    yield "## Types"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"### {name} (type)"
        kind = "" if "properties" in schema else f"Type: {type_of(schema)}."
        yield from paragraph(notes(schema), kind)
        yield from fields(schema)


def option_rows(flags: Iterable[Json]) -> Iterator[list[str]]:
    for flag in flags:
        short = f"-{flag['letter']}, " if flag["letter"] else ""
        yield [code(f"{short}--{flag['name']} {flag['value']}".strip()), prose(flag["help"])]


def walk(verb: Json, title: str) -> Iterator[tuple[str, Json]]:
    for inner in verb["verbs"]:
        yield f"{title} {inner['name']}", inner
        yield from walk(inner, f"{title} {inner['name']}")


def command(title: str, verb: Json, common: list[Json]) -> Iterator[str]:
    yield f"{'#' * len(title.split())} {title}"
    inner = "[COMMAND]" if verb["defaults_to_first"] else "COMMAND"
    rest = f"{inner} ..." if verb["verbs"] else f"[OPTIONS] {verb['operands']}"
    yield f"```text\n{title} {rest.strip()}\n```"
    has_common = all(flag in verb["flags"] for flag in common)
    yield from paragraph(
        sentence(verb["summary"]),
        prose(verb["details"]),
        f"Alias: {code(verb['alias'])}." if verb["alias"] else "",
        f"The default is {code(verb['verbs'][0]['name'])}." if verb["defaults_to_first"] else "",
        "It takes the [connection options](#connection-options)." if has_common else "",
    )
    own = (flag for flag in verb["flags"] if not (has_common and flag in common))
    yield from table(["Option", "Meaning"], option_rows(own))
    if verb["examples"]:
        yield f"```sh\n{verb['examples']}\n```"


def cli_page(cloche: Json) -> Iterator[str]:
    yield "# Command reference"
    yield from paragraph(
        "`scripts/reference.py` writes this page from the tables that `cloche --help` prints.",
        "[The command line](../cli.md) explains copying files, exit codes and finding the daemon.",
    )
    yield from table(
        ["Command", "Purpose"],
        (
            [f"[`{verb['name']}`](#cloche-{verb['name']})", prose(verb["summary"])]
            for verb in cloche["verbs"]
        ),
    )
    verbs = dict(walk(cloche, "cloche"))
    common = [flag for flag in verbs["cloche ps"]["flags"] if flag["names_daemon"]]
    yield "## Connection options"
    yield from table(["Option", "Meaning"], option_rows(common))
    for title, verb in verbs.items():
        yield from command(title, verb, common)


def main(directory: Path) -> None:
    document = yaml.safe_load((TOP / "api/openapi.yaml").read_text())
    cloche = json.loads(subprocess.check_output([TOP / "build/cloche", "--describe"]))
    directory.mkdir(exist_ok=True)
    for name, blocks in ("api.md", api_page(document)), ("cli.md", cli_page(cloche)):
        (directory / name).write_text("\n\n".join(blocks) + "\n")


if __name__ == "__main__":
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else TOP / "docs/reference")
