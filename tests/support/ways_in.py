"""The ways in which real sites let a user in. Each is a rig's sshd_config, and the user's side of it."""

import subprocess
import time
from contextlib import contextmanager

from tests.support.sshd import key_pair, wait_until, which


def new_key(path):
    private, public = key_pair()
    path.write_text(private)
    path.chmod(0o600)
    path.with_suffix(".pub").write_text(public)
    return path


@contextmanager
def running(*command, until):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(until, lambda: f"{command[0]} did not start")
            yield process
        finally:
            process.terminate()
            time.sleep(0.1)


@contextmanager
def agent_with(folder, *keys):
    """Yields its socket. Ten keys that no server knows come first, which is more than sshd lets a client try."""
    link = folder / "agent"
    with running(which("ssh-agent"), "-D", "-a", link, until=link.exists):
        strangers = [new_key(folder / f"stranger-{number}") for number in range(10)]
        subprocess.run([which("ssh-add"), "-q", *strangers, *keys], env={"SSH_AUTH_SOCK": str(link)}, check=True)
        yield link


def add_second_factor(server, folder):
    """For a server that takes `publickey,publickey`. Returns a key that only the person at the keyboard has."""
    token, authorized = new_key(folder / "token"), server.root / "authorized_keys"
    first = authorized.read_text()
    authorized.write_text(first + first.partition("ssh-ed25519")[0] + token.with_suffix(".pub").read_text())
    return token


def open_master(config, alias, link, *options):
    return running(which("ssh"), "-F", config, "-M", "-N", *options, alias, until=link.exists)
