"""Takes the examples out of a page of the manual, and types them into one bash, as a reader would.

In a `console` block, a line that starts with `$ ` is a command, and the lines below it are its
output. `…` stands for any text in a line, and a line of only `…` for any number of lines. If the
page shows no output, none is checked. A command must succeed, unless it ends with `# fails`.
After a command that ends with `&`, the reader waits until the shown lines are among its output.

A block whose introduction ends with "as `NAME`:" is a file, and is saved under that name.
"""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^([^\n]*)\n\n```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@dataclass
class Step:
    command: str
    shown: list[str] = field(default_factory=list)

    @property
    def bare(self):
        return re.sub(r"\s+# .*", "", self.command)

    @property
    def in_background(self):
        return self.bare.endswith("&")

    def matches(self, output):
        pattern = "".join(
            r"(?:.*\n)*" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
            for line in (["…", *self.shown, "…"] if self.in_background else self.shown)
        )
        lines = "".join(f"{line.rstrip()}\n" for line in output.splitlines())
        return not self.shown or re.fullmatch(pattern, lines) is not None


def steps_in(text, every_block=False):
    """With `every_block`, also the lines of `sh` blocks, and any other block is an error."""
    steps = []
    blocks = BLOCK.findall(text)
    assert 2 * len(blocks) == text.count("```"), "a block lacks the empty line before it"
    for introduction, language, body in blocks:
        lines = body.replace("\\\n", "").splitlines()
        if name := re.search(r"\bas `([^`]+)`:$", introduction):
            steps.append(Step(f"printf %s {shlex.quote(body)} >{shlex.quote(name[1])}"))
        elif language == "console":
            assert lines[0].startswith("$ ")
            for line in lines:
                if line.startswith("$ "):
                    steps.append(Step(line[2:]))
                else:
                    steps[-1].shown.append(line)
        elif every_block:
            assert language == "sh", f"nothing runs this block:\n{body}"
            steps += [Step(line) for line in lines if line]
    assert steps
    return steps


def steps_of(page, every_block=False):
    return steps_in((TOP / page).read_text(), every_block)


class Reader:
    """`argv` starts a bash. It keeps each command's output in `directory`."""

    def __init__(self, argv, directory, timeout_s, **options):
        self.directory, self.timeout_s, self.count = directory, timeout_s, 0
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.bash = subprocess.Popen(argv, text=True, start_new_session=True, **pipes, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.bash, contextlib.suppress(ProcessLookupError):
            os.killpg(self.bash.pid, signal.SIGKILL)

    def type(self, step):
        self.count += 1
        log = self.directory / f".output-{self.count}"
        # The front is confined, and can write only to a pipe or a terminal.
        target = f">(cat >>{log})" if step.in_background else log
        line = f": >{log}; {{ {step.command}\n}} </dev/null > {target} 2>&1; echo $?"
        print(line, file=self.bash.stdin, flush=True)
        assert select.select([self.bash.stdout], [], [], self.timeout_s)[0], f"{step.command} hangs"
        succeeded = self.bash.stdout.readline() == "0\n"

        deadline = time.monotonic() + self.timeout_s * step.in_background
        while not step.matches(log.read_text()) and time.monotonic() < deadline:
            time.sleep(0.05)
        output = log.read_text()
        transcript = f"$ {step.command}\n{output}"
        print(transcript, end="")
        assert succeeded != step.command.endswith("# fails"), transcript
        assert step.matches(output), transcript + "\n".join(["The page shows:", *step.shown])
        return output

    def follow(self, steps):
        for step in steps:
            self.type(step)
