"""
Says in a sentence which argument made a call fail.

The annotations are consulted only after a failure, so a call that works is never refused for a
type that they do not list.
"""

import contextlib
import functools
import inspect
import os
import types
import typing
from collections import abc
from typing import (
    IO,
    Any,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

P = ParamSpec("P")
T = TypeVar("T")

# What Python and httpx raise for a value of the wrong type.
SYMPTOMS = (TypeError, AttributeError, ValueError)

_WORDS: dict[object, str] = {
    str: "a string",
    bytes: "bytes",
    bytearray: "bytes",
    memoryview: "bytes",
    int: "an integer",
    float: "a number",
    bool: "True or False",
    type(None): "None",
    os.PathLike: "a path",
    IO: "a binary file",
    abc.Callable: "a function",
    abc.Mapping: "a dict",
    abc.Sequence: "a list",
    abc.Iterable: "an iterable of bytes",
    abc.AsyncIterable: "an iterable of bytes",
}


def _alternatives(hint: object) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def _class_of(hint: Any) -> Any:
    return abc.Mapping if typing.is_typeddict(hint) else get_origin(hint) or hint


def _describe(hint: Any) -> str:
    kind, members = _class_of(hint), get_args(hint)
    if kind is Literal:
        return ", ".join(map(repr, members))
    word = _WORDS.get(kind) or f"a {kind.__name__}"
    return f"{word} of strings" if kind is abc.Sequence and members == (str,) else word


def _fits(value: object, hint: Any) -> bool:
    kind, members = _class_of(hint), get_args(hint)
    if kind is Literal:
        return value in members
    if kind is IO:
        return hasattr(value, "read")
    if kind in (abc.Sequence, abc.Iterable) and isinstance(value, abc.Collection):
        return not isinstance(value, abc.Set | abc.Mapping) and all(
            _fits_any(item, members[0]) for item in value
        )
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)


def _fits_any(value: object, hint: object) -> bool:
    if hint is str and isinstance(value, os.PathLike):
        return True
    return any(_fits(value, each) for each in _alternatives(hint))


def _wrong_type(name: str, value: object, hint: object) -> str:
    *others, last = dict.fromkeys(map(_describe, _alternatives(hint)))
    wanted = f"{', '.join(others)} or {last}" if others else last
    # Only the type is shown, since the value may be a secret.
    given = type(value).__name__
    if isinstance(value, list | tuple):
        given += " of " + " and ".join(sorted({type(item).__name__ for item in value}))
    return f"takes {wanted} as `{name}`, not {given}"


def _find_mistake(
    method: abc.Callable[..., Any], arguments: tuple[object, ...], options: dict[str, object]
) -> str | None:
    signature, hints = inspect.signature(method), get_type_hints(method)
    parameters = signature.parameters.values()
    keywords: dict[str, object] = {}
    for each in parameters:
        if each.kind is each.VAR_KEYWORD and get_origin(hint := hints.pop(each.name)) is Unpack:
            keywords = get_type_hints(get_args(hint)[0])
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    try:
        given: dict[str, Any] = signature.bind(*arguments, **options).arguments | options
    except TypeError as problem:
        named = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        usage = [*positional, *(f"{name}=…" for name in [*named, *keywords])]
        return f"was called wrongly ({problem}); it takes: {', '.join(usage) or 'nothing'}"
    for name, hint in (keywords | hints).items():
        is_left_out = name not in given or (name in keywords and given[name] is None)
        is_several = any(
            each.name == name and each.kind is each.VAR_POSITIONAL for each in parameters
        )
        for value in () if is_left_out else given[name] if is_several else [given[name]]:
            if not _fits_any(value, hint):
                return _wrong_type(name, value, hint)
    return None


@contextlib.contextmanager
def blaming_arguments(
    method: abc.Callable[..., Any], arguments: tuple[object, ...], options: dict[str, object]
) -> abc.Iterator[None]:
    """Turns a failure that an argument of the bound `method` can explain into a TypeError."""
    try:
        yield
    except SYMPTOMS as symptom:
        if mistake := _find_mistake(method, arguments, options):
            raise TypeError(
                f"{method.__name__.replace('__init__', 'Client')}() {mistake}"
            ) from symptom
        raise


def explained(method: abc.Callable[P, T]) -> abc.Callable[P, T]:
    """`blaming_arguments` for a plain method."""

    @functools.wraps(method)
    def wrapper(*arguments: P.args, **options: P.kwargs) -> T:
        with blaming_arguments(types.MethodType(method, arguments[0]), arguments[1:], options):
            return method(*arguments, **options)

    return wrapper
