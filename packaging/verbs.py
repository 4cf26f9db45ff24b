"""The output of `cloche --describe`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class Flag:
    name: str
    letter: str
    value: str
    help: str
    names_daemon: bool

    @property
    def spellings(self) -> list[str]:
        return [f"-{self.letter}", f"--{self.name}"] if self.letter else [f"--{self.name}"]


HELP = Flag("help", "h", "", "show the help", names_daemon=False)


class Verb:
    def __init__(self, fields: dict[str, Any], above: tuple[str, ...] = ()) -> None:
        self.name: str = fields["name"] or "cloche"
        self.words = (*above, self.name)
        self.title = " ".join(self.words)
        self.alias: str = fields["alias"]
        self.operands: str = fields["operands"]
        self.summary: str = fields["summary"]
        self.details: str = fields["details"]
        self.examples: str = fields["examples"]
        self.defaults_to_first: bool = fields["defaults_to_first"]
        self.flags = [*(Flag(**flag) for flag in fields["flags"]), HELP]
        self.verbs: list[Verb] = [Verb(inner, self.words) for inner in fields["verbs"]]

    def walk(self) -> Iterator["Verb"]:
        yield self
        for inner in self.verbs:
            yield from inner.walk()


def read() -> Verb:
    return Verb(json.load(sys.stdin))
