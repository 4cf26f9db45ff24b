"""Every example of every `--help`, typed into a shell as it stands.

A verb's examples run in their order, in a directory with the files that they name, and with the VM
"task" and its snapshot "clean". The tables below say what else they need. The network has only a
loopback, on which a registry mirrors the public ones.
"""

import contextlib
import json
import os
import shutil
import subprocess

import pytest

from tests import manual, oci, pretended_engine
from tests.vm import engine, web
from tests.vm.cloche import BUILD, CLOCHE, TIMEOUT_S, Daemon
from tests.vm.namespaces import ip, moved
from tests.vm.registry import running_registry

SOME_ID = "1k2j3h4g5f6d7s8a"

IMPORT = "cloche import python.tar python:3.12"
ASK = """
    asker=$(cloche token create --vm task --rule 'ask exec *')
    CLOCHE_TOKEN=$asker cloche exec task true &>/dev/null &
    until id=$(cloche approvals -q) && [[ $id ]]; do sleep 0.05; done
"""
SECRET = "cloche secret set api --host api.example.com < key.txt"
TOKEN = "cloche token create acme"
VOLUME = "cloche volume create data --size 64m"

# What runs before the example that starts with the key. It sets $id if the example has SOME_ID.
BEFORE = {
    "cloche approvals show": ASK,
    "cloche approvals approve": ASK,
    "cloche approvals deny": ASK,
    "cloche cp task:": "cloche exec task touch /root/project/report.xml",
    "git archive": "git init -q && git add key.txt && git commit -qm Start",
    "cloche create --name task --image": "cloche rm task",
    "cloche exec -i": "cloche exec task sh -c 'mkdir /work; echo old > /work/a'",
    "cloche forward shop": "cloche create --name shop",
    "cloche image inspect": IMPORT,
    "cloche image rm": IMPORT,
    "cloche create docker": "cloche import engine.tar docker",
    "cloche image push": "cloche import python.tar postgres:17",
    "cloche network log task |": "! cloche exec task nslookup example.org",
    "cloche rm $(cloche ps": "cloche update task -l team=evals",
    "cloche secret rm": SECRET,
    "cloche share task --revoke": "id=$(cloche share task --json | jq -r '.[0].id')",
    "cloche snapshot create task clean": "cloche snapshot rm clean",
    "cloche snapshot export --base": """
        cloche snapshot create task step-2
        ssh() { CLOCHE_SOCKET=$OTHER_SOCKET "${@:2}"; }
        ssh node.example.com cloche snapshot import clean.zst
    """,
    "cloche snapshot import": "cloche snapshot export clean >clean.zst; cloche snapshot rm clean",
    "cloche ssh-key rm": "cloche ssh-key add laptop ~/.ssh/id_ed25519.pub",
    "cloche token show": TOKEN,
    "cloche token update": TOKEN,
    "cloche token revoke": TOKEN,
    "cloche volume rm": VOLUME,
    "cloche volume read": f"{VOLUME} && cloche volume write data /results.csv < table.csv",
    "cloche volume write": VOLUME,
    "cloche volume token": VOLUME,
    "docker save": "docker() { cat saved.tar; }",
    "cloche move task node-2": "CLOCHE_SOCKET=$OTHER_SOCKET cloche move task node-1",
}

# These run until they are stopped. Each has text that it prints once it works, after the command.
ENDLESS = {
    "cloche audit --follow": ("approval", ASK),
    "cloche console": ("/console/#token=", ""),
    "cloche events": ("vm.", "cloche reboot task"),
    "cloche forward": ("Forwarding", ""),
    "cloche front": ("serving http", ""),
    "cloche serve": ("listening on", ""),
}
ENDING = "cloche events --after 0 --no-follow", "cloche console --front", "cloche serve &"

ON_A_FLEET = "hosts", "hosts ls", "hosts rm", "hosts collect", "move", "drain", "snapshot publish"
WITH_AN_ENGINE = "build", "compose", "compose up"
WITH_A_REGISTRY = "image", "image pull", "compose", "compose up"
# The stand-in is not chosen without --accel, and has no volumes and no programs of an image's.
WITHOUT_A_DAEMON = "", "serve"
ON_REAL_GUESTS = "run", "image", "volume", "volume read", "volume write"


def examples_by_verb(verb=None, words=()):
    verb = verb or json.loads(subprocess.check_output([CLOCHE, "--describe"]))
    found = {" ".join(words): verb["examples"].splitlines()} if verb.get("examples") else {}
    for inner in verb.get("verbs") or ():
        found |= examples_by_verb(inner, (*words, inner["name"]))
    return found


EXAMPLES = examples_by_verb()


def entry_for(table, example):
    return next((value for start, value in table.items() if example.startswith(start)), None)


def script(name, text):
    return oci.entry(f"bin/{name}", f"#!/bin/sh\n{text}\n".encode(), mode=0o755)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    top = tmp_path_factory.mktemp("files")
    dockerfile = "FROM default\nARG VERSION\nRUN echo $VERSION > /version\n"
    texts = {
        "key.txt": "a key\n",
        "table.csv": "a,b\n",
        "fix.diff": "--- x/a\n+++ x/a\n@@ -1 +1 @@\n-old\n+new\n",
        "fix.sh": "#!/bin/sh\necho fixed > notes\n",
        "project/main.c": "",
        "Dockerfile": dockerfile,
        "ci/Dockerfile": dockerfile,
        "compose.yaml": "services: {db: {image: 'python:3.12', command: [sleep, '9999']}}",
    }
    engine.write_files(top, texts).joinpath("fix.sh").chmod(0o755)
    (top / ".ssh").mkdir()
    (top / "python.tar").write_bytes(engine.busybox_image(script("python", ""), script("psql", "")))
    (top / "engine.tar").write_bytes(pretended_engine.image())
    (top / "task.tar").write_bytes(oci.tar(oci.entry("a")))
    web.make_certificate(top / "host.pem", "A host")
    commands = """
        gzip task.tar
        mkfs.ext4 -q rootfs.ext4 4m
        skopeo copy -q oci-archive:python.tar docker-archive:saved.tar:python:3.12
        ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
        cp host.pem c.pem; cp host.key k.pem; cp host.pem authority.pem
    """
    subprocess.run(["sh", "-ec", commands], cwd=top, check=True)
    return top


@pytest.fixture
def home(files, tmp_path):
    return shutil.copytree(files, tmp_path / "home")


@pytest.fixture
def loopback(verb, home, tmp_path):
    with moved():
        ip("link set lo up")
        with (
            registry_mirror(home, tmp_path) if verb in WITH_A_REGISTRY else contextlib.nullcontext()
        ):
            yield


@contextlib.contextmanager
def registry_mirror(home, tmp_path):
    with running_registry(tmp_path / "registry", needs_login=False) as address:
        settings = "".join(
            f'[[registry]]\nprefix = "{name}"\nlocation = "{address}"\ninsecure = true\n'
            for name in ("docker.io", "registry.example.com")
        )
        engine.write_files(home, {".config/containers/registries.conf": settings})
        for name in "library/python:3.12", "evals/task:v3":
            push = ["skopeo", "copy", "-q", "--dest-tls-verify=false", "oci-archive:python.tar"]
            subprocess.run([*push, f"docker://{address}/{name}"], cwd=home, check=True)
        yield


def run_until_it_works(reader, example, shown, trigger):
    reader.type(manual.Step(f"{example} > >(cat >output) 2>&1 & job=$!"))
    reader.type(
        manual.Step(
            f"until grep -qsF -e '{shown}' output; do kill -0 $job || exit\n"
            f"{trigger}\nsleep 0.05; done"
        )
    )
    reader.type(manual.Step("kill $job; wait $job; [[ $? == 0 || $? == 143 ]] && rm output"))


def run_examples(verb, home, variables, timeout_s=TIMEOUT_S, first=""):
    own = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    environment = own | identity | variables | {"HOME": str(home), "MY_TOKEN": "a token"}
    environment["PATH"] = f"{BUILD}:{own['PATH']}"
    with manual.Reader(["bash"], home.parent, timeout_s, cwd=home, env=environment) as reader:
        reader.type(
            manual.Step(first or "cloche create --name task && cloche snapshot create task clean")
        )
        for example in EXAMPLES[verb]:
            reader.type(manual.Step(entry_for(BEFORE, example) or ":"))
            line = example.replace(f"ask-{SOME_ID}", "$id").replace(f"shr-{SOME_ID}", "$id")
            line += " <<<exit" if " -it " in line else ""
            endless = not example.startswith(ENDING) and entry_for(ENDLESS, example)
            if endless:
                run_until_it_works(reader, line, *endless)
            else:
                shown = ["cloche: listening on …"] if line.endswith("&") else []
                reader.type(manual.Step(line, shown))
        reader.type(manual.Step("kill $(jobs -p); wait"))


def test_every_entry_of_the_tables_is_used():
    examples = [example for each in EXAMPLES.values() for example in each]
    assert len(examples) > 100
    for start in [*BEFORE, *ENDLESS, *ENDING]:
        assert any(example.startswith(start) for example in examples), start
    assert {*ON_A_FLEET, *WITH_AN_ENGINE, *ON_REAL_GUESTS} <= EXAMPLES.keys()


@pytest.mark.parametrize(
    "verb",
    sorted(EXAMPLES.keys() - {*ON_A_FLEET, *WITH_AN_ENGINE, *ON_REAL_GUESTS, *WITHOUT_A_DAEMON}),
)
def test_on_a_daemon(verb, start_daemon, home, loopback):
    variables = start_daemon("--front-url=http://localhost:8080", primed=True).variables
    if verb == "snapshot export":
        variables["OTHER_SOCKET"] = str(start_daemon(directory=home).socket)
    if verb == "image make":
        recipe = "share/docker/make-root"
        engine.write_files(home, {recipe: "#!/bin/sh\ncat engine.tar"}).joinpath(recipe).chmod(
            0o755
        )
        variables["CLOCHE_ASSETS"] = str(home)
    run_examples(verb, home, variables)


@pytest.mark.parametrize("verb", ON_A_FLEET)
def test_on_a_fleet(verb, fleet, home):
    first, second = fleet.add(name="node-1"), fleet.add(name="node-2")
    if verb == "hosts rm":
        lost = fleet.add(name="node-7", on_exit="suspend")
        lost.create()
        lost.stop()
    run_examples(verb, home, first.variables | {"OTHER_SOCKET": str(second.socket)})


@pytest.mark.kvm
@pytest.mark.slow
@pytest.mark.parametrize("verb", ON_REAL_GUESTS)
def test_on_real_guests(verb, start_daemon, home, loopback):
    run_examples(verb, home, start_daemon(primed=True).variables)


@pytest.mark.kvm
@pytest.mark.slow
@pytest.mark.parametrize("verb", WITHOUT_A_DAEMON)
def test_without_a_daemon(verb, fleet, home):
    store = fleet.prepare().environment
    run_examples(verb, home, {name: store[name] for name in store if "AWS_" in name}, first=":")


@pytest.mark.kvm
@pytest.mark.slow
@pytest.mark.parametrize("verb", WITH_AN_ENGINE)
def test_with_an_engine(verb, home, loopback, tmp_path):
    daemon = Daemon(tmp_path).start(env=engine.assets_with_docker(tmp_path))
    try:
        run_examples(verb, home, daemon.variables, engine.TIMEOUT_S, first=":")
    finally:
        daemon.stop()
