#!/usr/bin/python3 -B
"""usage: cloche --describe | completion.py

Prints completion.bash, with the tables that it needs in place of its marker.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path

import verbs
from verbs import Verb

MARKER = "# @tables@"


def table(name: str, entries: dict[str, str]) -> Iterator[str]:
    yield f"declare -gA _cloche_{name}=("
    yield from (f"    [{shlex.quote(key)}]={shlex.quote(value)}" for key, value in entries.items())
    yield ")"


def tables(cloche: Verb) -> Iterator[str]:
    inner_verbs, flags, operands = {}, {}, {}
    aliases: dict[str, str] = {}
    values: dict[str, str] = {}
    for verb in cloche.walk():
        own = (verb.verbs[0] if verb.defaults_to_first else verb).flags
        inner_verbs[verb.title] = " ".join(inner.name for inner in verb.verbs)
        aliases |= {f"{verb.title} {v.alias}": v.title for v in verb.verbs if v.alias}
        flags[verb.title] = " ".join(f"--{flag.name}" for flag in own)
        values |= {f"{verb.title} {word}": f.value for f in own if f.value for word in f.spellings}
        operands[verb.title] = verb.operands.replace("[--] ", "").replace("[", "").replace("]", "")
    yield from table("verbs", inner_verbs)
    yield from table("aliases", aliases)
    yield from table("flags", flags)
    yield from table("values", values)
    yield from table("operands", operands)
    contact = {f"--{f.name}": "1" for verb in cloche.walk() for f in verb.flags if f.names_daemon}
    yield from table("contact", contact)


if __name__ == "__main__":
    template = Path(__file__).with_name("completion.bash").read_text()
    print(template.replace(MARKER, "\n".join(tables(verbs.read()))), end="")
