"""The calls of a VM that are about its files."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

from cloche._calls import Steps, StreamRequest, call, pages, streaming
from cloche._folders import Excludes, Unpacker, pack
from cloche._http import Content, Request, archive_content, segment
from cloche._streams import decode_bytes
from cloche.models import Changes, Entry
from cloche.options import FileOptions


def octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:o}"


class FileCalls:
    _route: str

    def _on_path(
        self, method: str, route: str, content: Content | None = None, **query: object
    ) -> Request:
        return Request(method, self._route + route, query=query, content=content)

    @call
    def write(
        self,
        path: str,
        content: Content,
        *,
        mode: int | None = None,
        owner: str | None = None,
        **options: Unpack[FileOptions],
    ) -> Steps[None]:
        """Replaces a file in one step, and makes its parents. A file or an iterable is streamed."""
        yield self._on_path(
            "PUT", "/files", content, path=path, mode=octal(mode), owner=owner, **options
        )

    @call
    def write_in_place(
        self,
        path: str,
        content: Content,
        *,
        offset: int = 0,
        append: bool = False,
        create: bool = False,
        exclusive: bool = False,
        truncate: bool = False,
        mode: int | None = None,
        **options: Unpack[FileOptions],
    ) -> Steps[None]:
        """As open(2) with those flags and then a write would."""
        flags = {"append": append, "create": create, "exclusive": exclusive, "truncate": truncate}
        query = {"path": path, "offset": offset, "mode": octal(mode), **flags, **options}
        yield Request("PATCH", f"{self._route}/files", query=query, content=content)

    @call
    def read(
        self,
        path: str,
        *,
        offset: int = 0,
        length: int | None = None,
        **options: Unpack[FileOptions],
    ) -> Steps[bytes]:
        answer = yield self._on_path(
            "GET", "/files", path=path, offset=offset, length=length, **options
        )
        return answer.content

    @streaming
    def read_stream(
        self,
        path: str,
        *,
        offset: int = 0,
        length: int | None = None,
        **options: Unpack[FileOptions],
    ) -> StreamRequest[bytes]:
        """A file of any size, piece by piece."""
        request = self._on_path("GET", "/files", path=path, offset=offset, length=length, **options)
        return request, decode_bytes

    @call
    def remove(
        self, path: str, *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> Steps[None]:
        yield self._on_path("DELETE", "/files", path=path, recursive=recursive, **options)

    @call
    def mkdir(
        self,
        path: str,
        *,
        mode: int | None = None,
        parents: bool = False,
        **options: Unpack[FileOptions],
    ) -> Steps[None]:
        yield self._on_path("POST", "/dir", path=path, mode=octal(mode), parents=parents, **options)

    @call
    def rename(
        self,
        path: str,
        to: str,
        *,
        parents: bool = False,
        replace: bool = True,
        **options: Unpack[FileOptions],
    ) -> Steps[None]:
        yield self._on_path(
            "POST", "/rename", path=path, to=to, parents=parents, replace=replace, **options
        )

    @call
    def link(
        self, path: str, target: str, *, hard: bool = False, **options: Unpack[FileOptions]
    ) -> Steps[None]:
        """Makes `path` a link to `target`."""
        yield self._on_path("POST", "/links", path=path, target=target, hard=hard, **options)

    @call
    def stat(
        self, path: str, *, follow: bool = False, **options: Unpack[FileOptions]
    ) -> Steps[Entry]:
        answer = yield self._on_path("GET", "/stat", path=path, follow=follow, **options)
        return Entry.from_json(answer.json())

    @call
    def set_stat(
        self,
        path: str,
        *,
        follow: bool = False,
        mode: int | None = None,
        owner: str | None = None,
        size: int | None = None,
        modified_at: datetime | None = None,
        xattrs: Mapping[str, str | None] | None = None,
        **options: Unpack[FileOptions],
    ) -> Steps[Entry]:
        """Changes what is given. In `xattrs`, None removes an attribute."""
        time = modified_at and modified_at.astimezone(UTC).isoformat()
        body = {
            "mode": octal(mode),
            "owner": owner,
            "size": size,
            "modified_at": time,
            "xattrs": xattrs,
        }
        query = {"path": path, "follow": follow, **options}
        answer = yield Request("PATCH", f"{self._route}/stat", body, query=query)
        return Entry.from_json(answer.json())

    @call
    def listdir(self, path: str, **options: Unpack[FileOptions]) -> Steps[list[Entry]]:
        entries = yield from pages(f"{self._route}/dir", "entries", {"path": path, **options})
        return list(map(Entry.from_json, entries))

    @call
    def watch(
        self, path: str, *, recursive: bool = False, user: str | None = None, sudo: bool = False
    ) -> Steps[str]:
        """Begins to collect a directory's changes. Give the result to `changes` and `unwatch`."""
        answer = yield self._on_path(
            "POST", "/watches", path=path, recursive=recursive, user=user, sudo=sudo
        )
        return str(answer.json()["id"])

    @call
    def changes(self, watch: str, *, wait_ms: int = 0) -> Steps[Changes]:
        """Takes those that have come since the last call."""
        answer = yield self._on_path("POST", f"/watches/{segment(watch)}/events", wait_ms=wait_ms)
        return Changes.from_json(answer.json())

    @call
    def unwatch(self, watch: str) -> Steps[None]:
        yield Request("DELETE", f"{self._route}/watches/{segment(watch)}")

    @call
    def write_archive(
        self,
        path: str,
        tar: Content,
        *,
        owner: str | None = None,
        keep_owners: bool = False,
        **options: Unpack[FileOptions],
    ) -> Steps[None]:
        """Unpacks a tar, which may be compressed, into a directory."""
        yield self._on_path(
            "PUT",
            "/archive",
            archive_content(tar),
            path=path,
            owner=owner,
            keep_owners=keep_owners,
            **options,
        )

    @streaming
    def read_archive(self, path: str, **options: Unpack[FileOptions]) -> StreamRequest[bytes]:
        """A tree as a tar, piece by piece."""
        return self._on_path("GET", "/archive", path=path, **options), decode_bytes

    @call
    def upload(
        self,
        folder: str | os.PathLike[str],
        path: str,
        *,
        exclude: str | Sequence[str] = (),
        owner: str | None = None,
        **options: Unpack[FileOptions],
    ) -> Steps[None]:
        """Copies what is in a local folder into the directory `path`: all of it, or nothing."""
        tar = pack(Path(folder), Excludes(exclude))
        yield self._on_path(
            "PUT", "/archive", archive_content(tar), path=path, owner=owner, **options
        )

    @call
    def download(
        self,
        path: str,
        folder: str | os.PathLike[str],
        *,
        exclude: str | Sequence[str] = (),
        max_bytes: int = 64 << 30,
        **options: Unpack[FileOptions],
    ) -> Steps[None]:
        """Copies what is in the directory `path` into a local folder, and writes nowhere else."""
        request = self._on_path("GET", "/archive", path=path, **options)
        with contextlib.closing(Unpacker(Path(folder), Excludes(exclude), max_bytes)) as unpacker:
            request.receiver = unpacker
            yield request
