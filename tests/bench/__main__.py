"""Runs the measures, and prints a table or JSON. Start it with scripts/bench."""

import argparse
import contextlib
import dataclasses
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.bench.client import Cloche
from tests.bench.measures import MEASURES


def describe_host():
    emulated = os.environ.get("CLOCHE_HOST") == "emulated"
    return {"emulated": emulated, "kernel": platform.release(), "processors": os.cpu_count()}


def take(names):
    for name in names:
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.closing(Cloche(Path(directory))) as cloche,
        ):
            yield from MEASURES[name](cloche)


def line(figure):
    text = f"{figure.name:<56}{figure.value:>10.2f} {figure.unit:<4}"
    if figure.limit is None:
        return text.rstrip()
    return f"{text} at most {figure.limit:g}: {'met' if figure.value <= figure.limit else 'MISSED'}"


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("measures", nargs="*", metavar="MEASURE")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"no measure {', '.join(unknown)}; there are {', '.join(MEASURES)}")

    host, figures = describe_host(), take(arguments.measures or MEASURES)
    if arguments.json:
        json.dump(
            {"host": host, "figures": [dataclasses.asdict(figure) for figure in figures]},
            sys.stdout,
            indent=2,
        )
        print()
        return
    kind = "The emulated host, whose times say little about hardware" if host["emulated"] else "KVM"
    print(f"{kind}: Linux {host['kernel']}, {host['processors']} processors")
    for figure in figures:
        print(line(figure), flush=True)


main()
