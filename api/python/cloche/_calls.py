"""
Each call of the API is written once, without I/O, and runs blocking or async.

Under `@call` a method is a generator that yields requests and is sent their answers. On an object
that is `Blocking` it becomes a plain method, and on one that is `Awaiting` a coroutine function.
`@streaming` and `@tunnelling` do the same for a method that describes a single request.
"""

import abc
import contextlib
import functools
import io
import os
import warnings
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterator,
    Mapping,
)
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import anyio.to_thread
import httpx

from cloche._arguments import blaming_arguments
from cloche._http import Config, Content, Request, raise_api_error
from cloche._streams import AsyncStream, AsyncTunnel, Decoder, Stream, Tunnel
from cloche.errors import HostsWarning
from cloche.models import Json

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H", httpx.Client, httpx.AsyncClient)

Steps = Generator[Request, httpx.Response, T]
StreamRequest = tuple[Request, Decoder[T]]

PIECE_BYTES = 256 * 1024
UPGRADE = {"Connection": "Upgrade", "Upgrade": "tcp"}
NDJSON = {"Accept": "application/x-ndjson"}


def pages(path: str, name: str, query: Mapping[str, object]) -> Steps[list[Json]]:
    """The items of all pages of a list."""
    items: list[Json] = []
    while True:
        page = (yield Request("GET", path, query=query)).json()
        items += page[name]
        if page["next"] is None:
            if hosts := ", ".join(page.get("unreachable_hosts", [])):
                warnings.warn(f"the list may lack {name} of {hosts}", HostsWarning, stacklevel=1)
            return items
        query = {**query, "after": page["next"]}


def _pieces(content: Content) -> Iterator[bytes]:
    """Reads a file from its current position. httpx would send the whole file's length."""
    if isinstance(content, AsyncIterable | str | bytes | bytearray | memoryview):
        raise TypeError("a blocking client cannot send an asynchronous iterable")
    if isinstance(content, io.TextIOBase):
        raise TypeError('open the file in binary mode, with "rb"')
    read = getattr(content, "read", None)
    return iter(functools.partial(read, PIECE_BYTES), b"") if read else iter(content)


def _in_memory(content: Content | None) -> str | bytes | None:
    """The content, if it is in memory."""
    if isinstance(content, bytearray | memoryview):
        return bytes(content)
    return content if isinstance(content, str | bytes) else None


async def _in_thread(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (piece := await anyio.to_thread.run_sync(next, pieces, None)) is not None:
        yield piece


class _Connection(abc.ABC, Generic[H]):
    """Keeps a pool for each process, so that a child of fork() reads no other's responses."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._by_process: dict[int, H] = {os.getpid(): self._connect()}

    @abc.abstractmethod
    def _connect(self) -> H: ...

    @property
    def http(self) -> H:
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(
            process, self._connect()
        )

    def __reduce__(self) -> tuple[type, tuple[Config]]:
        return type(self), (self.config,)


class Connection(_Connection[httpx.Client]):
    def _connect(self) -> httpx.Client:
        transport = httpx.HTTPTransport(**self.config.transport_options())
        return httpx.Client(transport=transport, **self.config.client_options())

    def send(self, request: Request, stream: bool = False) -> httpx.Response:
        content: object = _in_memory(request.content)
        if content is None and request.content is not None:
            content = _pieces(request.content)
        with self.config.translate_errors():
            response = self.http.send(request.build(self.http, content), stream=stream)
            if response.status_code >= 300:
                response.read()
                raise_api_error(response)
        return response

    def _answer(self, request: Request) -> httpx.Response:
        response = self.send(request, stream=bool(request.receiver))
        if request.receiver:
            with contextlib.closing(response), self.config.translate_errors():
                for piece in response.iter_raw():
                    request.receiver.write(piece)
            request.receiver.finish()
        return response

    def run(self, steps: Steps[T]) -> T:
        try:
            request = next(steps)
            while True:
                request = steps.send(self._answer(request))
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            steps.close()

    def stream(self, request: StreamRequest[T]) -> Stream[T]:
        return Stream(self.config, self.send(request[0], stream=True), request[1])

    def tunnel(self, request: Request) -> Tunnel:
        return Tunnel(self.config, self.send(request, stream=True))


class AsyncConnection(_Connection[httpx.AsyncClient]):
    def _connect(self) -> httpx.AsyncClient:
        transport = httpx.AsyncHTTPTransport(**self.config.transport_options())
        return httpx.AsyncClient(transport=transport, **self.config.client_options())

    async def send(self, request: Request, stream: bool = False) -> httpx.Response:
        given = request.content
        content: object = _in_memory(given)
        if content is None and given is not None:
            content = given if isinstance(given, AsyncIterable) else _in_thread(_pieces(given))
        with self.config.translate_errors():
            response = await self.http.send(request.build(self.http, content), stream=stream)
            if response.status_code >= 300:
                await response.aread()
                raise_api_error(response)
        return response

    async def _answer(self, request: Request) -> httpx.Response:
        response = await self.send(request, stream=bool(request.receiver))
        if request.receiver:
            async with contextlib.aclosing(response):
                with self.config.translate_errors():
                    async for piece in response.aiter_raw(PIECE_BYTES):
                        await anyio.to_thread.run_sync(request.receiver.write, piece)
            await anyio.to_thread.run_sync(request.receiver.finish)
        return response

    async def run(self, steps: Steps[T]) -> T:
        try:
            request = next(steps)
            while True:
                request = steps.send(await self._answer(request))
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            steps.close()

    async def stream(self, request: StreamRequest[T]) -> AsyncStream[T]:
        return AsyncStream(self.config, await self.send(request[0], stream=True), request[1])

    async def tunnel(self, request: Request) -> AsyncTunnel:
        return AsyncTunnel(self.config, await self.send(request, stream=True))


class Blocking:
    _connection: Connection


class Awaiting:
    _connection: AsyncConnection


def _bind(method: Callable[..., Any], owner: Blocking | Awaiting | None, executor_name: str) -> Any:
    if owner is None:
        return method
    bound, execute = method.__get__(owner), getattr(owner._connection, executor_name)

    def blocking(*arguments: object, **options: object) -> Any:
        with blaming_arguments(bound, arguments, options):
            return execute(bound(*arguments, **options))

    async def awaiting(*arguments: object, **options: object) -> Any:
        with blaming_arguments(bound, arguments, options):
            return await execute(bound(*arguments, **options))

    return functools.wraps(bound)(blocking if isinstance(owner, Blocking) else awaiting)


class call(Generic[P, T]):
    def __init__(self, method: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self._method = method

    @overload
    def __get__(self, owner: Blocking, kind: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, owner: Awaiting, kind: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, owner: Blocking | Awaiting | None, kind: type) -> Any:
        return _bind(self._method, owner, "run")


class streaming(Generic[P, T]):
    def __init__(self, method: Callable[Concatenate[Any, P], StreamRequest[T]]) -> None:
        self._method = method

    @overload
    def __get__(self, owner: Blocking, kind: type) -> Callable[P, Stream[T]]: ...
    @overload
    def __get__(
        self, owner: Awaiting, kind: type
    ) -> Callable[P, Coroutine[Any, Any, AsyncStream[T]]]: ...
    def __get__(self, owner: Blocking | Awaiting | None, kind: type) -> Any:
        return _bind(self._method, owner, "stream")


class tunnelling(Generic[P]):
    def __init__(self, method: Callable[Concatenate[Any, P], Request]) -> None:
        self._method = method

    @overload
    def __get__(self, owner: Blocking, kind: type) -> Callable[P, Tunnel]: ...
    @overload
    def __get__(
        self, owner: Awaiting, kind: type
    ) -> Callable[P, Coroutine[Any, Any, AsyncTunnel]]: ...
    def __get__(self, owner: Blocking | Awaiting | None, kind: type) -> Any:
        return _bind(self._method, owner, "tunnel")
