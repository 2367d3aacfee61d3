"""Has tests/support/fork_server.py run what this process was started for. It imports only what is quick to load."""

import _signal
import _socket
import marshal
import os
import sys

_MODULES = ("gpuladder.cli.start", "cli.main", "pulumi.dynamic", "sandbox.plugins.command", "sandbox.plugins.gcp")
_SCRIPT = "pulumi-language-python-exec"


def run_in_a_fork():
    """Passes signals on and exits as the fork does. It returns only if this process is not one to hand over."""
    words = [word for word in sys.orig_argv[1:3] if word not in ("-u", "-P")] + sys.orig_argv[3:]
    if words[:1] == ["-m"] and words[1] in _MODULES:
        target, arguments, first_path = words[1], words[2:], os.getcwd()  # noqa: PTH109
    elif words and words[0].endswith(_SCRIPT):
        target, arguments, first_path = words[0], words[1:], words[0].rpartition("/")[0]
    else:
        return
    prefix, _, address = os.environ["FORK_SERVER"].rpartition(":")
    if prefix != os.path.realpath(sys.prefix):
        return
    request = {
        "target": target,
        "arguments": arguments,
        "orig_argv": sys.orig_argv,
        "path": [*([] if sys.flags.safe_path else [first_path]), *sys.path],
        "executable": sys.executable,
        "env": dict(os.environ),
        "cwd": os.getcwd(),  # noqa: PTH109
        "streams": [(it.encoding, it.errors, it.line_buffering, it.write_through) for it in _streams()],
        "client": os.getpid(),
    }
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    link.connect(address)
    descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))
    link.sendmsg([marshal.dumps(request)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, lambda received, _: link.send(bytes([received])))
    if (status := int(link.recv(16))) < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _streams():
    return sys.stdin, sys.stdout, sys.stderr
