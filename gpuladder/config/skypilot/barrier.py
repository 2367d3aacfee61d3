"""Returns once every node of a task has called it, since SkyPilot starts `run` only after every node's `setup`.

Its text is a part of the task's command. A node whose `setup` fails ends the run, so it needs no time limit."""

import os
import socket
import time
from contextlib import ExitStack, suppress


def wait_for_the_workers(address: tuple[str, int], greeting: bytes, workers: int) -> None:
    with ExitStack() as closing:
        arrived: list[socket.socket] = []
        with socket.create_server(address, backlog=workers) as server:
            while len(arrived) < workers:
                peer = closing.enter_context(server.accept()[0])
                peer.settimeout(10)
                with suppress(OSError):
                    if peer.makefile("rb").readline(len(greeting)) == greeting:
                        arrived.append(peer)
        # The workers close first, so that the task finds the port free.
        for peer in arrived:
            peer.sendall(b"\n")
        for peer in arrived:
            with suppress(OSError):
                peer.recv(1)


def wait_for_the_head(address: tuple[str, int], greeting: bytes) -> None:
    while True:
        with suppress(OSError), socket.create_connection(address, timeout=5) as head:
            head.settimeout(None)
            head.sendall(greeting)
            # Where nothing listens yet, a computer may connect a socket to itself.
            if head.recv(1) == b"\n":
                return
        time.sleep(0.2)


if __name__ == "__main__":
    ips, run = os.environ["GPULADDER_NODE_IPS"].split(), f"{os.environ['GPULADDER_RUN_ID']}\n".encode()
    if os.environ["GPULADDER_NODE_RANK"] == "0":
        wait_for_the_workers((ips[0], int(os.environ["MASTER_PORT"])), run, len(ips) - 1)
    else:
        wait_for_the_head((ips[0], int(os.environ["MASTER_PORT"])), run)
