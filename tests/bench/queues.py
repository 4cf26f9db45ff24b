"""Each device's queue against plain io_uring, as tests/bench/native has measured it."""

import json

from tests.bench.figures import Figure


def figures(output):
    for row in map(json.loads, output.splitlines()):
        name, device, plain = row["name"], row["device_mib_per_s"], row["plain_mib_per_s"]
        yield Figure(f"{name}, natively", device, "MiB/s")
        yield Figure(f"{name}, against plain io_uring", device / plain, "x", at_least=0.9)
