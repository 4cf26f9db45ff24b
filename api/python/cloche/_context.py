"""The tar that a build gets: a folder without what its .dockerignore names, and a Dockerfile."""

import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from cloche._folders import END_OF_TAR, pack_members

# The builder takes these two out of the context again.
SENT_APART = ".cloche-dockerfile"

_WILDCARD = re.compile(r"[*?\[\\]")
_PART = re.compile(r"\*\*/?|\[[^]]*]|\\.|.", re.DOTALL)


def _translate(pattern: str) -> re.Pattern[str]:
    """It matches a path, and all that lies below one."""

    def expression(part: re.Match[str]) -> str:
        text, rest = part[0], pattern[part.end() :]
        if text.startswith("**"):
            is_suffix = text == "**" and part.start() == 0 and not _WILDCARD.search(rest)
            return ".*" if is_suffix or not rest else "(?:.*/)?"
        if text in ("*", "?"):
            return "[^/]*" if text == "*" else "[^/]"
        return text if text.startswith("[") else re.escape(text[-1])

    try:
        return re.compile(_PART.sub(expression, pattern) + r"(?:/|\Z)", re.DOTALL)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a valid pattern of a .dockerignore") from error


class Dockerignore:
    """Patterns as BuildKit reads them. The last one that matches decides."""

    def __init__(self, content: bytes) -> None:
        self._patterns: list[tuple[bool, str, re.Pattern[str]]] = []
        if b"\0" in content:
            raise ValueError(
                "the .dockerignore is not UTF-8 text; if it is UTF-16, save it as UTF-8"
            )
        for line in re.split("[\r\n]", os.fsdecode(content).removeprefix("\ufeff")):
            includes = line.strip().startswith("!")
            pattern = posixpath.normpath(line.strip()[includes:].strip()).lstrip("/")
            if not line.startswith("#") and pattern not in ("", "."):
                self._patterns.insert(0, (includes, pattern, _translate(pattern)))

    def excludes(self, path: str) -> bool:
        found = (not includes for includes, _, each in self._patterns if each.match(path))
        return next(found, False)

    def may_include_below(self, path: str) -> bool:
        starts = (_WILDCARD.split(text)[0] for includes, text, _ in self._patterns if includes)
        return any(path.startswith(start) or start.startswith(path) for start in starts)


def _walk(
    top: Path, ignore: Dockerignore, is_left_out: Callable[[Path], bool]
) -> Iterator[tuple[Path, str]]:
    waiting = [""]
    while waiting:
        directory = waiting.pop()
        for entry in sorted(os.scandir(top / directory), key=lambda each: each.name):
            name = directory + entry.name
            if is_left_out(top / name):
                continue
            is_wanted = not name.startswith(SENT_APART) and not ignore.excludes(name)
            if is_wanted:
                yield top / name, name
            if entry.is_dir(follow_symlinks=False) and (
                is_wanted or ignore.may_include_below(name)
            ):
                waiting.append(name + "/")


def _text_member(name: str, content: bytes) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    return member.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def _read_unnamed(file: Path, folder: Path) -> bytes:
    """For a file that is sent although the user has not named it."""
    if not any(file.resolve().is_relative_to(top.resolve()) for top in (folder, file.parent)):
        raise ValueError(f"{file} is a link out of its directory: copy the file, or pass `file`")
    return file.read_bytes()


class Context:
    """Equal trees give equal tars."""

    def __init__(self, folder: Path, file: Path | None, text: str | None) -> None:
        if not folder.is_dir():
            raise NotADirectoryError(f"the context {folder} is not a directory of this machine")
        usual, lower = folder / "Dockerfile", folder / "dockerfile"
        if text is not None:
            content = text.encode()
        elif file:
            content = file.read_bytes()
        else:
            file = lower if lower.exists() and not usual.exists() else usual
            content = _read_unnamed(file, folder)
        self._folder, self._texts = folder, {SENT_APART: content}
        # A Dockerfile's own file of patterns takes the place of the folder's.
        own, shared = Path(f"{file}.dockerignore"), folder / ".dockerignore"
        if text is None and own.exists():
            patterns = _read_unnamed(own, folder) + b"\n"
            self._texts[f"{SENT_APART}.dockerignore"] = patterns
        else:
            patterns = shared.read_bytes() if shared.exists() else b""
        self._ignore = Dockerignore(patterns)

    def pack(self, is_left_out: Callable[[Path], bool]) -> Iterator[bytes]:
        yield from pack_members(_walk(self._folder, self._ignore, is_left_out))
        yield from (_text_member(*each) for each in self._texts.items())
        yield END_OF_TAR
