#!/usr/bin/env python3
"""
An agent's coding task: it can reach one git server, with a token that it never holds.

    GIT_TOKEN=... examples/coding_task.py https://git.example.com/team/project
"""

import os
import sys
from urllib.parse import urlsplit

import cloche


def work(vm: cloche.Vm) -> None:
    """Where a model would choose the calls. This one fixes a known bug."""
    source = vm.read("/work/total.py")
    vm.write("/work/total.py", source.replace(b"a - b", b"a + b"))


def main(url: str) -> None:
    place = urlsplit(url)
    client = cloche.Client()
    client.set_secret(
        "git", os.environ["GIT_TOKEN"], [place.netloc], env="TOKEN", paths=[place.path]
    )
    with client.create(image="debian", network={"allow": [place.netloc], "secrets": ["git"]}) as vm:

        def run(script: str) -> str:
            return vm.exec(script, env={"REMOTE": place.netloc + place.path}).check().stdout.strip()

        print("The guest's token:", run("echo $TOKEN"))
        run('git clone -q "https://agent:$TOKEN@$REMOTE" /work')
        work(vm)
        print("The test says:", run("python3 /work/total.py"))
        author = "-c user.name=agent -c user.email=agent@example.com"
        run(f"git -C /work {author} commit -qam 'Fix total'")
        run("git -C /work push -q origin HEAD:refs/heads/mend-total")

        vm.exec("getent hosts elsewhere.example.com")
        for event in vm.network_log():
            if event.outcome == "denied" or event.secret:
                print(
                    f"{event.outcome}: {event.host}", f"with {event.secret}" if event.secret else ""
                )


if __name__ == "__main__":
    main(sys.argv[1])
