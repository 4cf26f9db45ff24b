#!/usr/bin/python3 -B
"""usage: cloche --describe | man_pages.py VERSION DIRECTORY

Writes cloche.1, and a page for each of its verbs.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import verbs
from verbs import Verb

ENVIRONMENT = {
    "CLOCHE_SOCKET": "the daemon's socket. The default is cloche.sock in $XDG_RUNTIME_DIR or in "
    "the state directory. If that is absent, clients try /run/cloche/cloche.sock",
    "CLOCHE_URL": "the daemon's HTTPS listener, in place of a socket",
    "CLOCHE_CACERT": "a file of the authorities to trust there",
    "CLOCHE_TOKEN": "the token to act as",
    "CLOCHE_STATE_DIR": "for images and snapshots. The default is cloche in $XDG_STATE_HOME or "
    "~/.local/state",
    "CLOCHE_ASSETS": "the directory of the kernel, the built-in images and the other programs",
}
ESCAPES = str.maketrans(
    {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha", '"': r"\(dq"}
)


def escape(text: str) -> str:
    text = re.sub(r"[^\0-~]", lambda match: rf"\[u{ord(match[0]):04X}]", text.translate(ESCAPES))
    return re.sub(r"^\.", r"\\&.", text, flags=re.MULTILINE)


def bold(text: str) -> str:
    return rf"\fB{escape(text)}\fR"


def italic(text: str) -> str:
    return rf"\fI{escape(text)}\fR"


def page_name(verb: Verb) -> str:
    return "-".join(verb.words)


def synopsis(verb: Verb) -> str:
    command = "[COMMAND]" if verb.defaults_to_first else "COMMAND"
    rest = f"{command} ..." if verb.verbs else f"[OPTIONS] {verb.operands}"
    return f"{bold(verb.title)} {italic(rest.strip())}"


def description(verb: Verb) -> Iterator[str]:
    yield escape(f"{verb.summary}.")
    if verb.alias:
        yield f"Its other name is {bold(verb.alias)}."
    if verb.defaults_to_first:
        yield f"The default command is {bold(verb.verbs[0].name)}."
    if verb.details:
        yield from (".PP", escape(verb.details))


def options(verb: Verb) -> Iterator[str]:
    for flag in verb.flags:
        value = f" {italic(flag.value)}" if flag.value else ""
        yield from (".TP", ", ".join(map(bold, flag.spellings)) + value, escape(flag.help))


def examples(verb: Verb) -> Iterator[str]:
    """A line that is too long for the page is continued as in a shell."""
    for line in verb.examples.splitlines():
        while len(line) > 70 and (cut := line.rfind(" -", 8, 68)) > 0:
            yield escape(f"{line[:cut]} \\")
            line = f"   {line[cut:]}"
        yield escape(line)


def start(verb: Verb, version: str) -> Iterator[str]:
    yield f'.TH {escape(page_name(verb).upper())} 1 "" "Cloche {version}" "Cloche Manual"'
    yield from (".nh", ".ad l")
    yield from (".SH NAME", rf"{escape(page_name(verb))} \- {escape(verb.summary)}")
    yield from (".SH SYNOPSIS", synopsis(verb), ".SH DESCRIPTION", *description(verb))


def top_page(cloche: Verb, version: str) -> Iterator[str]:
    yield from start(cloche, version)
    yield ".SH COMMANDS"
    for verb in cloche.verbs:
        yield from (".TP", f"{bold(page_name(verb))}(1)", escape(verb.summary))
    yield ".SH ENVIRONMENT"
    for name, meaning in ENVIRONMENT.items():
        yield from (".TP", bold(name), escape(meaning))
    yield from (".SH EXAMPLES", ".EX", *examples(cloche), ".EE")
    yield from (".SH SEE ALSO", f"The manual, in {italic('share/doc/cloche')}.")


def verb_page(verb: Verb, version: str) -> Iterator[str]:
    yield from start(verb, version)
    if not verb.verbs:
        yield from (".SH OPTIONS", *options(verb))
    for inner in list(verb.walk())[1:]:
        yield from (f".SS {escape(inner.title)}", synopsis(inner), ".PP", *description(inner))
        yield from options(inner)
    lines = dict.fromkeys(tuple(examples(inner)) for inner in verb.walk() if inner.examples)
    if lines:
        yield from (".SH EXAMPLES", ".EX", "\n.sp\n".join(map("\n".join, lines)), ".EE")
    yield from (".SH SEE ALSO", f"{bold('cloche')}(1)")


def main(version: str, directory: str) -> None:
    cloche = verbs.read()
    for verb in (cloche, *cloche.verbs):
        lines = (top_page if verb is cloche else verb_page)(verb, version)
        Path(directory, f"{page_name(verb)}.1").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
