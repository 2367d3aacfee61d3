"""Imports our code once, and runs each `gpuladder` command, Pulumi program and provider of a test in a fork of that.

Nearly half of the processor time of a test on the real engine is otherwise spent on the same imports. The process that
was started stays, as quick_start/fork_client.py, and the fork gets its arguments, variables, folder and streams.

A fork is no child of that process, and has every module loaded and one hash seed. So a test that depends on any of
that starts its command with `real`. With REAL_STARTS set, every test does."""

import atexit
import gc
import hashlib
import importlib
import io
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_PACKAGES = ("gpuladder", "providers")
_INHERITED = os.environ.get("FORK_SERVER")
_LIBRARIES = (
    *("pulumi.dynamic", "pulumi.automation", "grpc._channel", "grpc._server", "obstore", "filelock"),
    *("google.auth.transport.requests", "google.oauth2.service_account", "rich.table", "rich.console", "argparse"),
    *("sandbox.plugins.compute_client", "sandbox.plugins.remote"),
)


@cache
def variables():
    """Those that make a command use the server, which is started at the first call unless a parent has one."""
    if sys.platform != "linux" or os.environ.get("REAL_STARTS"):
        return {}
    if _INHERITED:
        return {"FORK_SERVER": _INHERITED}
    folder = tempfile.TemporaryDirectory()
    address = f"{folder.name}/forks"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen(64)
        # It ends when its input does, however this process ends.
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(listener.fileno()), folder.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={"GRPC_ENABLE_FORK_SUPPORT": "0"},
            pass_fds=[listener.fileno()],
            process_group=0,
        )
    atexit.register(lambda: (server.communicate(), folder.cleanup()))
    return {"FORK_SERVER": f"{os.path.realpath(sys.prefix)}:{address}"}


def _import_all():
    gc.disable()
    me = psutil.Process()
    before = me.num_fds()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in _LIBRARIES:
            importlib.import_module(name)
        # Their modules load only when something is taken from them.
        gcp, command = map(importlib.import_module, ("pulumi_gcp", "pulumi_command"))
        assert all((gcp.compute.Firewall, command.local.Command, command.remote.Command))
        for package in map(importlib.import_module, _PACKAGES):
            for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                if found.name != "gpuladder.cli.start":
                    importlib.import_module(found.name)
    _build_validators(importlib.import_module("pydantic").BaseModel)
    assert (me.num_fds(), me.num_threads()) == (before, 1), "the forks would share what an import has opened"
    gc.freeze()
    gc.enable()


def _remember_derived_keys(folder):
    """Deriving a passphrase's key is slow by design, and gives the same for every test that has that salt."""
    secrets = importlib.import_module("gpuladder.engine.internals.secrets")
    derive = secrets.derived_key

    def remembered(passphrase, salt):
        path = Path(folder, hashlib.sha256(salt + passphrase).hexdigest())
        with suppress(OSError):
            return bytes.fromhex(str(path.readlink()))
        key = derive(passphrase, salt)
        # A link is made whole or not at all.
        with suppress(OSError):
            path.symlink_to(key.hex())
        return key

    secrets.derived_key = remembered


def _build_validators(base):
    """Our models leave that to their first use."""
    for model in base.__subclasses__():
        if model.__module__.startswith(_PACKAGES):
            model.model_rebuild()
        _build_validators(model)


def _serve(listener):
    """Returns only in a fork, with its request and its streams."""
    # By the pid of each fork, the link to its client.
    links = {}
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready = select.select([sys.stdin, listener, woken, *links.values()], [], [])[0]
        if woken in ready:
            woken.recv(1024)
        _pass_on_signals_and_exits(links, ready)
        if sys.stdin in ready:
            for pid in links:
                os.kill(pid, signal.SIGKILL)
            os._exit(0)
        if listener in ready:
            link = listener.accept()[0]
            request, streams, *_ = socket.recv_fds(link, 1 << 20, 3)
            if request and (pid := os.fork()):
                links[pid] = link
            elif request:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.set_wakeup_fd(-1)
                for held in (listener, woken, waker, link, *links.values()):
                    held.close()
                return marshal.loads(request), streams
            for stream in streams:
                os.close(stream)


def _pass_on_signals_and_exits(links, ready):
    """A client that has been killed takes its fork with it."""
    for pid, link in list(links.items()):
        said = link.recv(1) if link in ready else None
        if said is not None:
            os.kill(pid, said[0] if said else signal.SIGKILL)
        has_ended, status = os.waitpid(pid, 0 if said == b"" else os.WNOHANG)
        if has_ended:
            with links.pop(pid), suppress(OSError):
                link.send(b"%d" % os.waitstatus_to_exitcode(status))


def _take_the_clients_place(request, streams):
    os.setpgid(0, 0)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        encoding, errors, by_line, unbuffered = request["streams"][number]
        raw = open(number, "wb" if number else "rb", 0 if number and unbuffered else -1, closefd=False)  # noqa: SIM115
        stream = io.TextIOWrapper(raw, encoding, errors, "\n", by_line, unbuffered)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    tempfile.tempdir = None
    sys.argv, sys.orig_argv = [request["target"], *request["arguments"]], request["orig_argv"]
    sys.path[:], sys.executable = request["path"], request["executable"]
    # Its import has done this for the server, which is no provider.
    sys.modules["providers.resource"].share_logins()
    if os.pathsep in os.environ["PYTHONPATH"]:
        _forget_our_modules()
    # The program and the providers look for the engine among their ancestors.
    me, real_parent = os.getpid(), psutil.Process.ppid
    psutil.Process.ppid = lambda process: request["client"] if process.pid == me else real_parent(process)


def _forget_our_modules():
    """A test has put other code first, such as a release's. The libraries stay."""
    for name in [it for it in sys.modules if it.partition(".")[0] in (*_PACKAGES, "components", "cli")]:
        del sys.modules[name]


def _run(target):
    """As the interpreter does, but for taking every module apart at the end."""
    status = 0
    try:
        if os.sep in target:
            runpy.run_path(target, run_name="__main__")
        else:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if not isinstance(leaving.code, int | None):
            print(leaving.code, file=sys.stderr)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    _import_all()
    _remember_derived_keys(sys.argv[2])
    request, streams = _serve(socket.socket(fileno=int(sys.argv[1])))
    _take_the_clients_place(request, streams)
    _run(request["target"])
