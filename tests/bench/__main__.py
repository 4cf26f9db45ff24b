"""Runs the measures, for a table, JSON or a report. Start it with scripts/bench."""

import argparse
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.bench import (
    breakdown,
    builds,
    chart,
    episodes,
    fleet,
    front,
    gateway,
    hosts,
    latency,
    memory,
    queues,
    report,
    report_file,
    scaling,
    snapshots,
    throughput,
)
from tests.bench.arena import EMULATED, Arena
from tests.bench.firecracker import firecracker_version
from tests.bench.host_description import linux_version
from tests.bench.qemu import qemu_version

MODULES = (
    *(episodes, latency, memory, throughput, gateway),
    *(breakdown, scaling, snapshots, builds, front),
)
MEASURES = {measure.__name__: measure for module in MODULES for measure in module.MEASURES}
WITHOUT_KVM = {"queues": queues, "hosts": hosts}
TAKEN_ALREADY = {**WITHOUT_KVM, **dict.fromkeys(fleet.MEASURES, fleet)}  # by scripts/bench
NAMES = [*MEASURES, *TAKEN_ALREADY]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--report", action="store_true")
    parser.add_argument("--report-directory", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--counted", action="store_true")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--firecracker", type=lambda path: Path(path).resolve())
    parser.add_argument("--image", choices=["default", "debian"], default="default")
    parser.add_argument("--without-qemu", action="store_true")
    for name in TAKEN_ALREADY:
        parser.add_argument(f"--{name}-output", default="", help=argparse.SUPPRESS)
    parser.add_argument("measures", nargs="*", metavar="MEASURE")
    arguments = parser.parse_intermixed_args()
    arguments.without_qemu |= platform.machine() != "x86_64"  # microvm is a machine of that alone
    if arguments.report and (arguments.json or arguments.chart):
        parser.error("--report goes with neither --json nor --chart")
    if unknown := set(arguments.measures) - set(NAMES):
        parser.error(f"no measure {', '.join(unknown)}; there are {', '.join(NAMES)}")
    if arguments.firecracker and not os.access(arguments.firecracker, os.X_OK):
        parser.error(f"--firecracker: {arguments.firecracker} is no program that this host can see")
    return arguments


def describe_host(arguments):
    names = set(arguments.measures or NAMES)
    needs_kvm = bool(names - set(WITHOUT_KVM))
    peers = {} if arguments.without_qemu or not names & set(MEASURES) else {"QEMU": qemu_version()}
    if arguments.firecracker:
        peers["Firecracker"] = firecracker_version(arguments.firecracker)
    host = {"emulated": EMULATED, "kernel": linux_version(), "processors": os.cpu_count()}
    kind = "An emulated host, whose times say little about hardware" if EMULATED else "KVM"
    place = report_file.ON_EMULATED if EMULATED else report_file.ON_KVM
    if arguments.counted:
        kind = "The emulated host's counted clock, 1 ns an instruction"
        place = report_file.ON_COUNTED
    kind = kind if needs_kvm else "Without KVM"
    versions = "".join(f", {name} {version}" for name, version in peers.items())
    return {
        **host,
        "measured_on": place if needs_kvm else report_file.WITHOUT_KVM,
        "counted_clock": arguments.counted,
        "peers": peers,
    }, f"{kind}: Linux {host['kernel']}{versions}"


def take(arguments):
    for name in arguments.measures or NAMES:
        if name in TAKEN_ALREADY:
            yield from TAKEN_ALREADY[name].figures(getattr(arguments, f"{name}_output"))
            continue
        with (
            tempfile.TemporaryDirectory() as directory,
            Arena(Path(directory), arguments) as arena,
        ):
            yield from MEASURES[name](arena)


def write_report(arguments):
    names = list(dict.fromkeys(arguments.measures or NAMES))
    command = [report_file.TOP / "scripts/bench", "--image", arguments.image]
    left_out = {}
    if arguments.counted:
        command.append("--counted")
    if arguments.firecracker:
        command += "--firecracker", arguments.firecracker
    else:
        left_out["Firecracker"] = "no --firecracker was given"
    if arguments.without_qemu:
        command.append("--without-qemu")
        left_out["QEMU"] = "--without-qemu was given, or this is no x86-64 machine"
    left_out |= {name: "it was not asked for" for name in NAMES if name not in names}
    return report_file.write(arguments.report_directory, command, names, left_out)


def measure(arguments):
    host, caption = describe_host(arguments)
    table = sys.stderr if arguments.json else sys.stdout
    print(caption, file=table)
    results, ending = [], {}
    try:
        for result in take(arguments):
            results.append(result)
            print(*report.lines(result), sep="\n", file=table, flush=True)
    except Exception as error:
        ending["failure"] = report_file.describe_failure(error)
        raise
    finally:
        if arguments.json:
            figures = list(map(report.as_json, results))
            whole = {"host": host, "image": arguments.image, "figures": figures, **ending}
            print(json.dumps(whole, indent=2))
    if arguments.chart:
        arguments.chart.write_text(chart.draw(results, f"Medians. {caption}"))


def main():
    arguments = parse_arguments()
    if arguments.report:
        sys.exit(0 if write_report(arguments) else 1)
    measure(arguments)


main()
