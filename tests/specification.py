"""api/openapi.yaml, and the check of a real answer against it."""

import functools
import json
import re
from pathlib import Path

import fastjsonschema
import yaml

PATH = Path(__file__).resolve().parents[1] / "api/openapi.yaml"
METHODS = ("get", "put", "post", "patch", "delete")


def _expand(node, document):
    if isinstance(node, list):
        return [_expand(item, document) for item in node]
    if not isinstance(node, dict):
        return node
    expanded = {key: _expand(value, document) for key, value in node.items() if key != "$ref"}
    if "$ref" not in node:
        return expanded
    target = functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], document)
    return {**_expand(target, document), **expanded}


def _close(schema):
    """The document leaves answers open to new members. A test wants each one described."""
    if isinstance(schema, list):
        return [_close(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _close(value) for key, value in schema.items()}
    return {"additionalProperties": False, **closed} if "properties" in schema else closed


@functools.cache
def operations():
    """By (METHOD, path), with references expanded and the path's parameters merged in."""
    document = yaml.load(PATH.read_bytes(), yaml.CSafeLoader)
    found = {}
    for path, item in _expand(document["paths"], document).items():
        for method in item.keys() & METHODS:
            parameters = item.get("parameters", []) + item[method].get("parameters", [])
            found[method.upper(), path] = {**item[method], "parameters": parameters}
    return found


@functools.cache
def _patterns():
    return {key: re.compile(re.sub(r"\{\w+\}", "[^/]+", key[1])) for key in operations()}


@functools.cache
def _validator(schema):
    """Compiled, since an emulated host takes longer to interpret a schema than to answer."""
    return fastjsonschema.compile(json.loads(schema), use_default=False)


@functools.cache
def _content(operation, status):
    """A validator, or None, for each media type of a response."""
    responses = operations()[operation]["responses"]
    response = responses.get(str(status)) or responses.get(f"{status // 100}XX")
    assert response, f"{operation} does not document the status {status}"
    return {
        media: _validator(json.dumps(_close(body["schema"]))) if body else None
        for media, body in response.get("content", {}).items()
    }


@functools.cache
def _operation(method, path):
    keys = (key for key, pattern in _patterns().items() if pattern.fullmatch(path))
    return next((key for key in keys if key[0] == method), None)


def check_answer(method, url, answer):
    path = url.partition("?")[0]
    operation = _operation(method, path)
    if not operation:
        assert answer.status in (404, 405), f"{method} {path} is not documented"
        return
    content = _content(operation, answer.status)
    if not content:
        assert answer.body == b""
        return
    media = answer.content_type.partition(";")[0]
    if content[media]:
        for line in answer.body.splitlines():
            content[media](json.loads(line))
