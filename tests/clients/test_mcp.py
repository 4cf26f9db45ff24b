"""`cloche mcp`, with the official SDK's client, and by hand for what that never sends."""

import asyncio
import base64
import json
import subprocess
from pathlib import Path

import mcp
import pytest

from tests.clients.daemons import CLOCHE, SMALL, TIMEOUT_S, wait_for

pytestmark = pytest.mark.anyio


def connect(daemon, *arguments, **variables):
    environment = {**daemon.environment, **variables}
    return mcp.Client(
        mcp.StdioServerParameters(command=str(CLOCHE), args=["mcp", *arguments], env=environment)
    )


async def use(session, tool, fails=False, **arguments):
    result = await session.call_tool(tool, arguments)
    assert result.is_error == fails, result
    return result.content[0].text


async def test_the_tools_work_in_a_vm_that_goes_with_the_session(daemon):
    async with connect(daemon, "-m", "64m") as session:
        names = [tool.name for tool in (await session.list_tools()).tools]
        assert names == ["run", "read", "write", "edit", "list", "checkpoint", "rewind"]
        assert daemon.client.vms() == []

        assert await use(session, "write", path="/work/a", content="café") == "Wrote 5 bytes."
        said = await use(
            session, "run", command="cat a -; echo no >&2; exit 3", cwd="/work", stdin="!"
        )
        assert said == "café!\n[stderr]\nno\n[exit code 3]"
        assert (await use(session, "list", path="/work")).split() == ["file", "0644", "5", "a"]
        assert (
            await use(session, "read", path="/work/a", length=4)
            == "caf\n[the file goes on at offset 3]"
        )
        exact = {"path": "/binary", "encoding": "base64"}
        await use(session, "write", content=base64.b64encode(b"\xff\0").decode(), **exact)
        assert base64.b64decode(await use(session, "read", **exact)) == b"\xff\0"
        assert await use(session, "run", command="sleep 99", timeout_s=1) == "[killed after 1 s]"

        assert '"checkpoint-1"' in await use(session, "checkpoint")
        await use(session, "run", command="rm -r /work")
        assert "/work/a" in await use(session, "read", fails=True, path="/work/a")
        await use(session, "rewind")
        assert await use(session, "read", path="/work/a") == "café"
        assert "there are: start, checkpoint-1" in await use(
            session, "rewind", fails=True, name="x"
        )
        await use(session, "rewind", name="start")
        await use(session, "list", fails=True, path="/work")
        assert 'unknown field "cmd"' in await use(session, "run", fails=True, cmd="true")
    wait_for(lambda: not daemon.client.vms() and not daemon.client.snapshots(), "the clean-up")


async def test_a_named_shell_lasts_and_long_output_keeps_its_ends(daemon):
    async with connect(daemon, "-m", "64m", "-w", "/work") as session:
        said = await use(session, "run", command="pwd; cd /tmp", shell="a")
        assert said == "[in a new shell]\n/work\n[exit code 0]"
        assert await use(session, "run", command="pwd; exit 2", shell="a") == "/tmp\n[exit code 2]"
        assert await use(session, "run", command="pwd; cd /tmp", shell="a") == said
        await use(session, "rewind")
        assert await use(session, "run", command="pwd", shell="a") == said

        said = await use(session, "run", command="seq 99999; echo PASSED", max_output_bytes=14)
        assert said.startswith("1\n2\n3\n4\n[...]\nPASSED\n[the output was cut to its ends")
        said = await use(session, "run", command="seq 99999", max_output_bytes=4, keep="head")
        assert said.startswith("1\n2\n[the output was cut to its head")


async def test_an_edit_changes_what_it_names_and_no_other_byte(daemon):
    vm = daemon.client.create(**SMALL)
    vm.write("/real", b"\xff one\r\ntwo\r\naaa\r\n", mode=0o750)
    vm.exec("chown 7:8 /real; ln -s real /link").check()
    async with connect(daemon, vm.id) as session:

        async def edit(old, new, **more):
            return await use(session, "edit", path="/link", old_text=old, new_text=new, **more)

        assert await edit("one\ntwo", "é\n2") == "Replaced it in 1 place."
        assert "more than once" in await edit("aa", "b", fails=True)
        assert "not in the file" in await edit("three", "3", fails=True)
        assert "is empty" in await edit("", "3", fails=True)
        assert await edit("a", "ab", replace_all=True) == "Replaced it in 3 places."
        assert vm.read("/real") == b"\xff \xc3\xa9\r\n2\r\nababab\r\n"
        assert vm.exec("stat -c '%a %u %g' /real; readlink /link").stdout == "750 7 8\nreal\n"

        vm.exec("seq 2000000 > /real; md5sum /real > /sum").check()
        assert "edit is for files of up to" in await edit("\n77777\n", "", fails=True)
        vm.exec("md5sum -c /sum").check()


async def test_the_model_is_told_what_the_network_allows(daemon):
    for options, told in (
        ([], "no network access"),
        (["--allow", "a.example.com"], "only: a.example.com."),
    ):
        async with connect(daemon, "-m", "64m", *options) as session:
            [run] = (tool for tool in (await session.list_tools()).tools if tool.name == "run")
            assert told in run.description
            said = await use(session, "run", command="nc 192.0.2.7 81")
            assert ("[the network has denied 192.0.2.7:81. " in said, told in said) == (True, True)
            assert await use(session, "run", command="false") == "[exit code 1]"


def test_every_request_with_an_id_is_answered_with_it(daemon):
    call = (
        '"method": "tools/call", "params": {"name": "run", "arguments": {"id": 0, "command": %s}}'
    )
    requests = {
        1: '\ufeff{"id": 1, "method": "initialize"}\r',
        2: '{"id": 2, ' + call % r'"echo \ud83d"' + "}",
        "a,}": "{" + call % r'"\udc00\"}"' + ', "id": "a,}"}',
        "\ud800": r'{"id": "\ud800", "method": "ping"}',
        10**30: f'{{"id": {10**30}, "method": "ping"}}',
        3: '{"id": 3, "method": "ping", "params": ' + "[" * 5000 + "]" * 5000 + "}",
        4: '{"id": 4, "method": "pi',
        5: "{" + call % f'"{"x" * (65 << 20)}"' + ', "id": 5}',
        6: '{"id": 6}',
    }
    lines = [*requests.values(), '[{"id": 7, "method": "ping"}, {"method": "ping"}]']
    output = subprocess.run(
        [CLOCHE, "mcp"],
        input="\n".join(lines).encode(),
        capture_output=True,
        check=True,
        timeout=TIMEOUT_S,
    )
    *answers, [of_batch] = map(json.loads, output.stdout.splitlines())
    assert [answer["id"] for answer in [*answers, of_batch]] == [*requests, 7]
    assert "no network access" in answers[0]["result"]["instructions"]
    assert "lone surrogate" in answers[1]["error"]["message"]


async def test_rules_approvals_and_the_audit_apply(daemon):
    client = daemon.client
    vm = client.create(name="task", **SMALL)
    rules = [
        {"tool": "write", "match": "/etc/*", "action": "deny"},
        {"tool": "exec", "match": "touch *", "action": "ask"},
    ]
    token = client.create_token(vm="task", rules=rules)
    async with connect(daemon, "task", CLOCHE_TOKEN=token.token) as session:
        assert "rule 0 of the token" in await use(
            session, "write", fails=True, path="/etc/a", content=""
        )
        assert "no checkpoint yet" in await use(session, "rewind", fails=True)
        held = asyncio.create_task(use(session, "run", command="touch /asked"))
        [approval] = await asyncio.to_thread(wait_for, client.approvals, "the call")
        assert len((await session.list_tools()).tools) == 7
        client.answer(approval, approve=True)
        assert await held == "[exit code 0]"
    assert vm.stat("/asked").type == "file"
    decisions = [each["outcome"] for each in client.audit(actor=token.id, type="rule")]
    assert decisions == ["deny", "ask"]


def test_bad_messages_are_answered_and_a_cancelled_command_dies(daemon):
    vm = daemon.client.create(**SMALL)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([CLOCHE, "mcp", vm.id], **pipes) as server:

        def send(method, **members):
            print(
                json.dumps({"jsonrpc": "2.0", "method": method, **members}),
                file=server.stdin,
                flush=True,
            )

        def run(number, command):
            send("tools/call", id=number, params={"name": "run", "arguments": {"command": command}})

        server.stdin.write("{\n[]\n" + "x" * (65 << 20) + "\n")
        server.stdin.write("[" + "{}," * (20 << 20) + "{}]\n")
        send("resources/list", id="a")
        send("tools/call", id="b", params={"name": "none"})
        codes = [json.loads(server.stdout.readline())["error"]["code"] for _ in range(6)]
        assert codes == [-32700, -32600, -32600, -32600, -32601, -32602]
        peak_kib = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        assert int(peak_kib) < 256 << 10

        run(1, "sleep 1000")
        wait_for(lambda: "sleep 1000" in vm.exec("ps").stdout, "the command")
        run(2, "echo one > /order")
        run(3, "cat /order")
        send("notifications/cancelled", params={"requestId": 1})
        answers = list(map(json.loads, server.communicate(timeout=TIMEOUT_S)[0].splitlines()))
    assert [answer["id"] for answer in answers] == [2, 3]
    assert answers[1]["result"]["structuredContent"]["stdout"] == "one\n"
    wait_for(lambda: "sleep 1000" not in vm.exec("ps").stdout, "the command's end")
