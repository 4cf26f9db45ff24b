"""The daemon's and the command line's side of a build, around a pretended BuildKit."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import oci, pretended_engine, projects
from tests.oci import entry
from tests.vm.callers import SCOPES
from tests.vm.cloche import wait_for
from tests.vm.engine import cli, write_files

NDJSON = {"Accept": "application/x-ndjson"}
WAITING = "touch /waiting; until [ -e /go ]; do sleep 0.05; done"


def give_engine(daemon):
    query = {"built_in": "true"}
    daemon.request("PUT", "/v1/images/docker", pretended_engine.image(), query=query).expect(201)


@pytest.fixture
def host(host):
    give_engine(host)
    yield host
    for image in host.list("images"):
        if not image["built_in"]:
            host.request("DELETE", f"/v1/images/{image['name']}").expect(204)


def context(script, *files):
    return oci.tar(entry("Dockerfile", script.encode()), *files)


def build(caller, script, *files, name="task", headers=None, **query):
    body, query = context(script, *files), {"name": name, **query}
    return caller.request("POST", "/v1/builds", body, query=query, headers=headers)


def events(caller, script, **query):
    answer = build(caller, script, headers=NDJSON, **query)
    return [json.loads(line) for line in answer.expect(200).splitlines()]


def log_of(caller, script, **query):
    return "".join(each.get("data", "") for each in events(caller, script, **query))


def builders_made(host):
    history = host.request("GET", "/v1/events", query={"after": 0, "follow": "false"}).body
    return history.count(b'"vm.created"')


def await_builder(caller):
    """One that has come to WAITING."""

    def waiting():
        for each in caller.list(label="cloche.builder"):
            if caller.request("GET", f"/v1/vms/{each['id']}/stat?path=/waiting").status == 200:
                return f"/v1/vms/{each['id']}"

    return wait_for(waiting, "a builder")


def put_base(host, name, content=b"", **settings):
    base = oci.image(oci.tar(entry("file", content)), **settings)
    host.request("PUT", f"/v1/images/{name}", base).expect(201)


def test_the_log_streams_and_the_result_is_an_image(host):
    script = "printf 'caf\\303' >&2; sleep 0.1; printf '\\251\\n' >&2; cp -r /bin note ../out"
    answer = build(host, script, entry("note", b"kept"), headers=NDJSON)
    *log, image = map(json.loads, answer.expect(200).splitlines())
    assert "".join(each["data"] for each in log) == "café\n"
    assert (image["type"], image["name"], image["cached"]) == ("image", "task", False)
    assert host.list() == []
    assert host.create(image="task", memory_mib=64).read("/note") == b"kept"


def test_an_unchanged_build_starts_no_vm_and_any_change_does(host):
    first = build(host, "date +%N$$ >../out/a").expect(201)
    before = builders_made(host)
    for name in "task", "other":
        again = build(host, "date +%N$$ >../out/a", name=name).expect(201)
        assert (again["name"], again["digest"], again["cached"]) == (name, first["digest"], True)
    assert builders_made(host) == before
    changes = {"build_arg": "A=1"}, {"target": "t"}, {"label": "a=b"}, {"no_cache": "true"}
    for change in changes:
        assert not build(host, "date +%N$$ >../out/a", **change).expect(201)["cached"]
    assert not build(host, "date +%N$$ >../out/a", entry("more")).expect(201)["cached"]


def test_options_reach_buildkit_as_data_and_arguments_stay_out_of_the_audit_log(host):
    hostile = "hush-$(reboot) ' \" \n --x"
    log = log_of(host, "cat ../request >&2", build_arg=[f"A={hostile}"], target="-t", no_cache=1)
    flags = [f"--build-arg=A={hostile}", "--target=-t", "--no-cache"]
    assert json.loads(log) == {"file": "Dockerfile", "flags": flags, "bases": {}}
    assert "hush" not in str(host.audit())


def test_a_base_is_loaded_with_its_settings_and_a_new_one_ends_the_reuse(host):
    script = "from docker.io/library/base:1; cp /loaded/config ../out; cat /loaded/config >&2"
    *_, missing, end = events(host, script)
    assert (missing["image"], end["error"]["code"]) == ("base:1", "image_not_found")

    health = {"Test": ["CMD", "true"], "Interval": 5 * 10**9, "Retries": 2}
    settings = {"OnBuild": ["RUN x"], "Volumes": {"/v": {}}, "Labels": {"a": "b", "": "c"}}
    put_base(host, "base:1", Healthcheck=health, Shell=7, **settings)
    config = json.loads(log_of(host, script))
    assert config == {
        "id": config["id"],
        "onbuild": ["RUN x"],
        "volumes": ["/v"],
        "labels": {"a": "b"},
        "healthcheck": {"test": ["CMD", "true"], "interval_ns": 5 * 10**9, "retries": 2},
    }
    assert build(host, script).expect(201)["cached"]
    put_base(host, "base:1", b"new")
    assert not build(host, script).expect(201)["cached"]


def test_another_image_can_stand_in_for_a_base_and_a_built_in_one_is_pointed_out(host):
    for name in "app", "mine":
        put_base(host, name, Env=[f"OF={name}"])
    script, base = "from docker.io/library/app:latest; cat /loaded/config >&2", "app=mine"
    assert "OF=mine" in log_of(host, script, base=base)
    assert "OF=app" in log_of(host, script)
    assert "OF=mine" in log_of(host, script, base=base)
    put_base(host, "mine", Env=["OF=new"])
    assert "OF=new" in log_of(host, script, base=base)
    build(host, script, base="app").expect_error(400, "invalid_field")
    assert "default is Cloche's built-in" in log_of(host, "from default")


def test_an_imported_snapshot_is_never_a_builder(host):
    build(host, "touch /cache/planted").expect(201)
    [cache] = host.list("snapshots", label="cloche.build-cache")
    archive = host.request("GET", f"/v1/snapshots/{cache['id']}/archive").expect(200)
    host.request("DELETE", f"/v1/snapshots/{cache['id']}").expect(204)
    assert host.request("POST", "/v1/snapshots", archive).expect(201)["labels"] == {}
    assert log_of(host, "ls /cache >&2") == ""


def test_a_builder_that_asks_for_an_image_for_ever_is_stopped(host):
    put_base(host, "base")
    assert "again" in build(host, "echo base; exit 75").expect_error(422, "build_failed")
    build(host, "yes | tr -d '\\n' | head -c 100000; exit 75").expect(400)
    assert host.list() == []


def test_the_cache_lasts_for_each_owner_also_after_a_failure(host):
    tenant = host.token(scopes=SCOPES)
    message = build(host, "touch /cache/mine; echo 'ERROR: no luck' >&2; exit 1")
    assert message.expect_error(422, "build_failed") == "no luck"
    assert log_of(tenant, "ls /cache >&2; touch /cache/theirs") == ""
    assert log_of(host, "ls /cache >&2; touch /cache/theirs") == "mine\n"
    assert log_of(tenant, "ls /cache >&2") == "theirs\n"
    owners = [each["owner"] for each in host.list("snapshots", label="cloche.build-cache")]
    assert sorted(owners) == ["operator", tenant.id]


def test_equal_builds_at_once_run_once(host):
    before = builders_made(host)
    with ThreadPoolExecutor(5) as pool:
        builds = [pool.submit(build, host, WAITING, name=f"n{number}") for number in range(5)]
        host.request("PUT", await_builder(host) + "/files?path=/go", b"").expect(204)
        images = [each.result().expect(201) for each in builds]
    assert sorted(each["cached"] for each in images) == [False, *[True] * 4]
    assert builders_made(host) == before + 1


def test_denied_hosts_are_listed_as_flags_and_such_a_build_is_not_reused_with_them(host):
    script = "touch /cache/half; nslookup pypi.example.com >&-; nc 192.0.2.7 8080 2>&-"
    message = build(host, script).expect_error(422, "build_failed")
    assert message.endswith("these open: --allow pypi.example.com --allow 192.0.2.7:8080")
    assert "--allow pypi.example.com" in log_of(host, script + "; true")
    assert build(host, script + "; true").expect(201)["cached"]
    assert not build(host, script + "; true", allow="pypi.example.com").expect(201)["cached"]
    assert log_of(host, "ls /cache >&2") == ""


def test_a_tokens_build_has_its_hosts_and_no_more(host):
    tenant = host.token(scopes=SCOPES, ceilings={"hosts": ["*.example.com"]})
    build(tenant, "true", allow="example.org").expect_error(403, "over_ceiling")
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(build, tenant, WAITING)
        builder = await_builder(tenant)
        assert tenant.request("GET", builder + "/network").json["allow"] == ["*.example.com"]
        tenant.request("PUT", builder + "/files?path=/go", b"").expect(204)
        building.result().expect(201)
    host.request("GET", "/v1/images/task").expect_error(404, "image_not_found")

    put_base(host, "private")
    build(tenant, "from private").expect_error(404, "image_not_found")
    build(host.token(scopes=["images"]), "true").expect_error(403, "scope_missing")
    small = host.token(scopes=SCOPES, quota={"image_bytes": 100_000})
    build(small, "true", entry("large", bytes(200_000))).expect_error(413, "too_large")
    query = {"built_in": "true"}
    tenant.request("PUT", "/v1/images/docker", b"", query=query).expect_error(403, "operator_only")


def test_a_bad_context_and_a_hang_up_leave_no_builder(host):
    cut = context("true", entry("large", bytes(5000)))[:3000]
    host.request("POST", "/v1/builds?name=task", cut).expect_error(400, "invalid_archive")
    for headers in None, NDJSON:
        with contextlib.closing(
            host.send("POST", "/v1/builds?name=task", context(WAITING), headers=headers)
        ):
            await_builder(host)
        wait_for(lambda: not host.list(), "the builder's end")
    host.request("GET", "/v1/images/task").expect(404)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_next_daemon_deletes_a_builder_and_keeps_the_caches(start_daemon, how):
    daemon = start_daemon(on_exit="suspend")
    assert "image make docker" in build(daemon, "true").expect_error(404, "image_not_found")
    give_engine(daemon)
    build(daemon, "touch /cache/kept").expect(201)
    with contextlib.closing(daemon.send("POST", "/v1/builds?name=b", context(WAITING))):
        await_builder(daemon)
        daemon.restart(how)
    assert daemon.list() == []
    assert build(daemon, "touch /cache/kept").expect(201)["cached"]
    assert log_of(daemon, "ls /cache >&2") == "kept\n"


def test_an_image_reaches_a_vms_engine_under_its_name(host):
    put_base(host, "base:2", Env=["A=b"])
    engine, plain = host.create(image="docker"), host.create()
    assert host.cli("image", "push", "base:2", engine.id).returncode == 0
    assert engine.read("/loaded/name") == b"base:2\n"
    assert json.loads(engine.read("/loaded/config"))["env"] == ["A=b"]
    engine.request("POST", "/images", {"name": "base:2", "tag": "other:3"}).expect(204)
    assert engine.read("/loaded/name") == b"other:3\n"
    plain.request("POST", "/images", {"name": "base:2"}).expect_error(422, "command_not_found")
    engine.request("POST", "/images", {"name": "none"}).expect_error(404, "image_not_found")
    message = plain.request("POST", "/exec", {"cmd": "true", "service": "db"})
    assert "docker" in message.expect_error(404, "service_not_found")


def test_the_command_line_sends_what_dockerignore_leaves(host, tmp_path):
    expected = projects.make_ignoring_context(tmp_path / "context")
    (tmp_path / "Other").write_text("find . -type f | sort >&2")
    arguments = "build", "-t", "task", "-f", tmp_path / "Other", tmp_path / "context"
    result = host.cli(*arguments)
    assert (result.stdout, result.stderr.decode().split()) == (b"task\n", expected)

    (tmp_path / "context" / "new.log").touch()
    assert json.loads(host.cli(*arguments, "--json").stdout)["cached"]
    (tmp_path / "Other.dockerignore").write_text("*\r!new.log")
    assert host.cli(*arguments).stderr.split() == [
        b"./.cloche-dockerfile.dockerignore",
        b"./new.log",
    ]
    (tmp_path / "Other.dockerignore").write_text("*", "utf-16")
    assert b"save it as UTF-8" in host.cli(*arguments).stderr


def test_mistakes_on_the_command_line_are_named(host, tmp_path):
    for arguments, cause in [
        ([tmp_path], b"-t NAME"),
        (["-t", "task", tmp_path / "absent"], b"open the context"),
        (["-t", "task", tmp_path], b'Dockerfile": no such file'),
        (["-t", "a b", "-f", "-", tmp_path], b"name"),
    ]:
        result = host.cli("build", *arguments)
        assert result.returncode and cause in result.stderr, result.stderr


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.dockerignore", "compose.yaml"])
def test_a_link_brings_no_file_from_outside_a_project(host, tmp_path, name):
    project = write_files(tmp_path, {"private": "true", "project/Dockerfile": "true"}) / "project"
    (project / name).unlink(missing_ok=True)
    (project / name).symlink_to("../private")
    arguments = ("compose", "up") if name == "compose.yaml" else ("build", "-t", "task", ".")
    result = cli(host, *arguments, cwd=project)
    assert result.returncode and "its directory" in result.stderr, result.stderr


def test_the_first_build_makes_the_image_docker_and_the_next_does_not(start_daemon, tmp_path):
    daemon, recipe = start_daemon(), "share/docker/make-root"
    write_files(tmp_path, {recipe: "#!/bin/sh\ncat root.tar && rm root.tar", "Dockerfile": "true"})
    (tmp_path / recipe).chmod(0o755)
    (tmp_path / "root.tar").write_bytes(pretended_engine.image())
    for is_first in True, False:
        result = cli(daemon, "build", "-t", "a", ".", cwd=tmp_path, env={"CLOCHE_ASSETS": "."})
        assert (result.returncode, "making the image" in result.stderr) == (0, is_first)
    assert daemon.request("GET", "/v1/images/docker").expect(200)["built_in"]
