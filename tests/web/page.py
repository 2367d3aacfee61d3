"""`gpuladder ui` as a process, and Debian's Chromium to look at it. The benchmark uses both too."""

import shutil
import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import requests
from playwright.sync_api import sync_playwright

# It can reach no host but loopback, whatever a page or Chromium itself would like to fetch.
_OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def missing():
    return None if shutil.which("chromium") else "Install chromium, or run .ci/system-packages as root."


class Server:
    def __init__(self, process):
        self.process, self.said = process, []
        while not (line := process.stdout.readline()).startswith("Open "):
            assert line, "It has ended without printing an address."
            self.said.append(line.strip())
        self.address = line.split()[1]
        parts = urlsplit(self.address)
        self.base, self.port, (self.token,) = f"http://{parts.netloc}", parts.port, parse_qs(parts.query)["token"]

    def at(self, path):
        """With the token, for a browser that has not been here."""
        return f"{self.base}{path}{'&' if '?' in path else '?'}token={self.token}"

    def get(self, path, /, **query):
        return requests.get(f"{self.base}/api{path}", params=query | {"token": self.token}, timeout=60)


@contextmanager
def serving(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield Server(process)
        finally:
            process.send_signal(signal.SIGTERM)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()
