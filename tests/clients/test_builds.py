"""The Python package's side of a build, around a pretended BuildKit."""

import pytest

import cloche
from tests import oci, pretended_engine, projects
from tests.clients.daemons import SMALL
from tests.vm.engine import write_files


@pytest.fixture
def client(client):
    client.import_image("docker", pretended_engine.image())
    yield client
    for image in client.images():
        if not image.built_in:
            client.delete_image(image.name)


def test_a_build_sends_what_dockerignore_leaves_and_an_equal_one_is_reused(client, tmp_path):
    expected = projects.make_ignoring_context(tmp_path / "context")
    script = "find . -type f | sort >&2; cp ../request ../out; cp -r /bin ../out"
    options, log = {"text": script, "args": {"A": "b c"}, "target": "last"}, []
    image = client.build(tmp_path / "context", "task", log=log.append, **options)
    assert "".join(log).split() == expected
    with client.create(image=image.name, **SMALL) as vm:
        assert b'["--build-arg=A=b c","--target=last"]' in vm.read("/request")
    (tmp_path / "context" / "new.log").touch()
    assert client.build(tmp_path / "context", "task", **options).raw["cached"]
    ignore = tmp_path / "context" / ".dockerignore"
    ignore.write_text("# All but one\r*\r!new.log")
    client.build(tmp_path / "context", "task", log=(log := []).append, **options)
    assert "".join(log).split() == ["./new.log"]
    ignore.write_text("*", "utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        client.build(tmp_path / "context", "task", **options)


@pytest.mark.anyio
async def test_failures_are_raised_with_their_cause(client, tmp_path):
    write_files(tmp_path, {"Dockerfile": "echo 'ERROR: no luck' >&2; exit 1"})
    async with cloche.AsyncClient() as awaiting:
        with pytest.raises(cloche.GuestRefused, match="no luck"):
            await awaiting.build(tmp_path, "task")
    with pytest.raises(cloche.NotFound, match=r"cannot pull 127\.0\.0\.1:1/base"):
        client.build(tmp_path, "task", text="from 127.0.0.1:1/base")
    client.import_image("base", oci.tar(oci.entry("file")))
    assert client.build(tmp_path, "task", text="from docker.io/library/base:latest").name == "task"
    with pytest.raises(FileNotFoundError):
        client.build(tmp_path, "task", file=tmp_path / "absent")


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.dockerignore", "compose.yaml"])
def test_a_link_brings_no_file_from_outside_a_project(client, tmp_path, name):
    project = write_files(tmp_path, {"private": "true", "project/Dockerfile": "true"}) / "project"
    (project / name).unlink(missing_ok=True)
    (project / name).symlink_to("../private")
    with pytest.raises(Exception, match="its directory"):
        if name == "compose.yaml":
            client.compose_up(project / name)
        client.build(project, "task")
