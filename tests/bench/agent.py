"""A client of the guest's agent (rootfs/protocol/protocol.h), for hypervisors that have none."""

import os
import struct
import time

PORT = 707
CHUNK_BYTES = 60 * 1024

DONE, FAILED, DATA, END, IDENTITY, EXEC, WRITE = 1, 2, 3, 4, 16, 17, 32
TEXT, BYTES, TIME, ENTROPY, HOST_NAME, ADDRESS = 2, 3, 7, 16, 17, 18
ID, ARGUMENT, EXIT_CODE, PATH, MODE = 32, 33, 44, 64, 65

HEADER = struct.Struct("<IH")


def frame(kind, *parts):
    content = b"".join(parts)
    return HEADER.pack(len(content), kind) + content


def number(tag, value):
    return frame(tag, value.to_bytes(8, "little"))


def text(tag, value):
    return frame(tag, value.encode(), b"\0")


def fields_of(content):
    fields, position = {}, 0
    while position < len(content):
        size, tag = HEADER.unpack_from(content, position)
        position += HEADER.size + size
        fields[tag] = content[position - size : position]
    return fields


class Agent:
    """What a guest needs after a start goes out together with the first request."""

    def __init__(self, stream, address=None):
        self.stream, self.received = stream, b""
        self.identity = [frame(ENTROPY, os.urandom(64)), text(HOST_NAME, "peer")]
        self.identity += [text(ADDRESS, address)] if address else []

    def close(self):
        self.stream.close()

    def _next(self):
        while True:
            if len(self.received) >= HEADER.size:
                size, kind = HEADER.unpack_from(self.received)
                if len(self.received) >= (end := HEADER.size + size):
                    content, self.received = self.received[HEADER.size : end], self.received[end:]
                    return kind, fields_of(content)
            piece = self.stream.recv(1 << 16)
            assert piece, "the agent has hung up"
            self.received += piece

    def _answer(self):
        messages = []
        while (message := self._next())[0] != DONE:
            assert message[0] != FAILED, message[1][TEXT]
            messages.append(message)
        return messages

    def _call(self, request):
        if not self.identity:
            self.stream.sendall(request)
            return self._answer()
        self.stream.sendall(frame(IDENTITY, *self.identity, number(TIME, time.time_ns())) + request)
        self.identity = None
        self._answer()
        return self._answer()

    def run(self, *arguments):
        words = (text(ARGUMENT, argument) for argument in arguments)
        *output, (_, end) = self._call(frame(EXEC, number(ID, time.monotonic_ns()), *words))
        printed = b"".join(fields[BYTES] for _, fields in output).decode()
        assert not any(end[EXIT_CODE]), (end[EXIT_CODE][0], printed)
        return printed

    def install(self, path, program):
        starts = range(0, len(program), CHUNK_BYTES)
        chunks = (frame(DATA, frame(BYTES, program[i : i + CHUNK_BYTES])) for i in starts)
        request = frame(WRITE, text(PATH, path), number(MODE, 0o755))
        self._call(b"".join((request, *chunks, frame(END))))
