"""A day with one machine, and the flags that people reach for, on the real engine."""

import os
import pty
import select
import signal
import socket
import time

import pytest
import requests

from tests.support.lifetimes import expires
from tests.support.runs import processes
from tests.support.sshd import wait_until
from tests.support.world import ON

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def page_at(port):
    try:
        return requests.get(f"http://127.0.0.1:{port}/train.py", timeout=5).text
    except requests.ConnectionError:
        return None


def screen_of(world, *words, until):
    """What a command has drawn on a terminal of 80 columns, by the time that it shows `until`."""
    ours, theirs = pty.openpty()
    process = world.start(
        "sh",
        "-c",
        f'exec "$@" >{os.ttyname(theirs)} 2>&1',
        "-",
        *words,
        env={"COLUMNS": "80", "TERM": "xterm", "CI": None},
        real=True,
    )
    seen = ""
    while until not in seen and select.select([ours], [], [], 60)[0]:
        seen += os.read(ours, 65536).decode(errors="replace")
    process.send_signal(signal.SIGINT)
    world.finish(process)
    os.close(ours)
    os.close(theirs)
    return seen


def test_ssh_sync_and_the_tools_that_go_through_ssh(world, flags):
    world.configure(**ON["runpod"])
    world.cli("provision", "156", "--ttl", "4h", "--set", f"notify={flags.sets('told')}").ok()
    assert expires(world) - time.time() == pytest.approx(4 * 3600, abs=300)
    assert "gpuladder extend 156" not in world.cli("list").ok().text + world.cli("ssh", "156", "--", "true").ok().text
    code, (variables, started) = world.repos.clone(), world.without_pulumi()
    quick = {"cwd": code, "env": variables | {"GPULADDER_PROJECT": str(world.project)}}
    (code / "train.py").write_text("edited\n")
    calls = len(world.calls())
    assert "1 file written" in world.cli("sync", "156", **quick).ok().text
    assert world.cli("ssh", "156", "--", "cat train.py -", stdin="typed\n", **quick).ok().stdout == "edited\ntyped\n"
    world.cli("ssh", "156", "--", f"echo 1 >>{flags.path('ran')}; exit 255", **quick).failed(code=255)
    assert (started.exists(), len(world.calls()), flags.lines("ran")) == (False, calls, ["1"])

    there, here = free_port(), free_port()
    serve = f"python3 -m http.server -b 127.0.0.1 {there}"
    server = world.start("gpuladder", "ssh", "156", "-L", f"{here}:127.0.0.1:{there}", "--", serve, real=True)
    wait_until(lambda: page_at(here) == "edited\n", lambda: "nothing was forwarded", 30)
    os.killpg(server.pid, signal.SIGINT)
    assert "Keyboard interrupt" in world.finish(server).text
    assert processes(world.env["SANDBOX_MARKER"], "http.server") == []
    loop = world.start(
        "gpuladder", "ssh", "156", "--", f": >{flags.path('looping')}; while :; do read -t 1 _; done", real=True
    )
    flags.until("looping")
    os.killpg(loop.pid, signal.SIGINT)
    assert loop.wait(30) == 130
    world.finish(loop)

    world.cli("ssh-config", "--install").ok()
    world.run("scp", str(code / "train.py"), f"epm-issue-156:{world.checkout()}/by-scp").ok()
    world.run("rsync", f"epm-issue-156:{world.checkout()}/by-scp", str(code / "back")).ok()
    assert (code / "back").read_text() == "edited\n"
    assert "0% 0/80GB" in screen_of(world, "gpuladder", "list", "--watch", until="GB")

    # The address that was left here is now out of date.
    world.behind_our_back(world.machine(), "restart")
    world.cli("ssh", "156", "--", f"echo 2 >>{flags.path('ran')}").ok()
    assert (flags.lines("ran"), (flags.folder / "told").exists()) == (["1", "2"], False)
    world.vanish(world.machine())
    world.cli("ssh", "156", "--", "true").failed("gpuladder provision 156")


def test_all_with_no_name_acts_on_my_machines_and_not_on_a_teammates(world):
    world.up("mine", bootstrap=False, **ON["runpod"]).ok()
    world.up("theirs", bootstrap=False, owner="teammate", **ON["runpod"]).ok()
    expiries = [world.outputs(stack)["expiresAt"] for stack in ("mine", "theirs")]
    world.cli("extend", "--all", "--ttl", "10d").ok()
    assert [world.outputs(stack)["expiresAt"] > it for stack, it in zip(("mine", "theirs"), expiries, strict=True)] == [
        True,
        False,
    ]
    world.cli("stop", "--all").ok()
    assert {it["name"]: it["status"] for it in world.machines()} == {"epm-mine": "stopped", "epm-theirs": "running"}
    world.cli("terminate", "--all").failed("--yes")
    world.cli("terminate", "--all", "--yes").ok()
    assert world.machine()["name"] == "epm-theirs"
