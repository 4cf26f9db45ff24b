"""The file of `scripts/bench --report`, which is made to be sent to strangers.

Each measure has a run of scripts/bench to itself, so that whatever breaks costs only that one. No
message goes into the file, since any of them may hold a path or a name.
"""

import json
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.bench.host_description import describe_machine, output_of

TOP = Path(__file__).resolve().parents[2]
FORMAT = 1

ON_KVM, WITHOUT_KVM = "this machine's KVM", "this machine, without KVM"
ON_EMULATED, ON_COUNTED = "an emulated host", "an emulated host's counted clock"


def describe_failure(error):
    """Its type, and the last line of the checkout that it came through."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(TOP / "tests")][-1]
    return f"{type(error).__name__} at {Path(last.filename).relative_to(TOP)}:{last.lineno}"


def run_measure(command, name):
    # A pipe would stay open for as long as any process that a failed measure has left behind.
    with tempfile.TemporaryFile() as output:
        status = subprocess.run([*command, "--json", name], stdout=output).returncode
        output.seek(0)
        try:
            part = json.load(output)
        except ValueError:
            return {"failure": f"it gave no figures, and ended with the status {status}"}
    if status:
        part.setdefault("failure", f"it ended with the status {status}")
    return part


def summarize(parts):
    places = {}
    for name, part in parts.items():
        if part.get("figures"):
            places.setdefault(part["host"]["measured_on"], []).append(name)
    for place, names in places.items():
        warning = " These are NOT figures of hardware." * (place in (ON_EMULATED, ON_COUNTED))
        yield f"Measured on {place}: {', '.join(names)}.{warning}"
    if not places:
        yield "Nothing was measured."


def compose(head, parts, left_out):
    return {
        "format": FORMAT,
        "summary": list(summarize(parts)),
        "failed": {name: part["failure"] for name, part in parts.items() if "failure" in part},
        "left_out": left_out,
        **head,
        "measures": {name: part for name, part in parts.items() if part.get("figures")},
    }


def write(directory, command, names, left_out):
    """
    `command` takes one measure. `left_out` has the reason for each thing that is not asked for. The
    file is written anew after each measure, so that an interrupted run leaves one too. Returns
    whether all went well.
    """
    path = directory / time.strftime("cloche-bench-%Y%m%d-%H%M%S.json", time.gmtime())
    commit = output_of("git", "-C", TOP, "describe", "--always", "--dirty", "--exclude=*")
    head = {"commit": commit or None, "machine": describe_machine()}
    parts = {}

    def save():
        unreached = {name: "the run ended before it" for name in names if name not in parts}
        report = compose(head, parts, {**unreached, **left_out})
        path.with_suffix(".partial").write_text(json.dumps(report, indent=1) + "\n")
        path.with_suffix(".partial").replace(path)
        return report

    save()
    try:
        for number, name in enumerate(names, 1):
            print(f"== {name} ({number} of {len(names)})", file=sys.stderr)
            parts[name] = run_measure(command, name)
            save()
    except KeyboardInterrupt:
        print("Interrupted. The report has what was measured until now.", file=sys.stderr)
    report = save()
    failures = [f"Failed: {name}: {reason}" for name, reason in report["failed"].items()]
    print(*report["summary"], *failures, sep="\n", file=sys.stderr)
    print(path)
    return len(parts) == len(names) and not failures
