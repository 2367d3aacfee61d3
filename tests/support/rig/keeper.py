"""Run a daemon until stdin closes, then end it and everything that descends from it.

Usage: keeper.py USER PROGRAM [ARGUMENT...]. Prints the daemon's process id.

A pipe is the signal because it also closes when the test process is killed.
"""

import contextlib
import ctypes
import os
import pwd
import subprocess
import sys
import threading
import time

import psutil

PR_SET_CHILD_SUBREAPER = 36


def reap():
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def main(user, *command):
    # Job steps and `nohup setsid` leave their parents; this keeps them among our descendants.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    account = pwd.getpwnam(user)
    identity = {}
    if account.pw_uid != os.getuid():
        # sshd hands each terminal to the group tty, which takes membership where devpts lacks gid=5.
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": ["tty"]}
    daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, **identity)
    reaper = threading.Thread(target=reap)
    reaper.start()
    print(daemon.pid, flush=True)
    sys.stdin.read()
    while reaper.is_alive():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.01)


if __name__ == "__main__":
    main(*sys.argv[1:])
