"""Taking the archive of a snapshot apart, and putting it together."""

import json
import struct
import subprocess

MAGIC = b"cloche-snapshot\n"


def zstd(data, *options):
    return subprocess.run(
        ["zstd", "-1", *options], input=data, capture_output=True, check=True
    ).stdout


def unpack(archive):
    """The manifest, and the bytes that follow it."""
    plain = zstd(archive, "-d")
    assert plain.startswith(MAGIC)
    [size] = struct.unpack_from("<Q", plain, len(MAGIC))
    start = len(MAGIC) + 8
    return json.loads(plain[start : start + size]), plain[start + size :]


def pack(manifest, files):
    text = json.dumps(manifest).encode()
    return zstd(MAGIC + struct.pack("<Q", len(text)) + text + files)
