"""Who may ask the page's server, and what it gives away."""

import signal
import subprocess
import sys

import psutil
import pytest
import requests

from tests.stored.recording import restore
from tests.support.release import LAST_RELEASE
from tests.support.sshd import wait_until
from tests.web.page import serving

pytestmark = pytest.mark.slow

KEY = "ghp_" + "a1B2" * 9


def test_it_answers_only_on_loopback_with_its_token_and_to_its_own_pages(runs, server):
    outputs = {"a.html": b"<script>1</script>", "b.svg": b"<svg/>", 'c "\r\n.png': b"\x89PNG"}
    run_id = runs.add("old", env={"DB_PASSWORD": "hunter2222", "LR": "1"}, command=f"x --token {KEY}", outputs=outputs)
    other = runs.add("new", env={"LR": "2"})
    listening = [it.laddr for it in psutil.Process(server.process.pid).net_connections() if it.status == "LISTEN"]
    assert listening == [("127.0.0.1", server.port)]

    def status(path, method="GET", session=requests, **headers):
        return session.request(method, server.base + path, headers=headers, timeout=60).status_code

    paths, token = ("/", "/static/main.js", "/api/runs", f"/api/runs/{run_id}/log"), f"Bearer {server.token}"
    for wrong in ("", "Bearer ", token[:-1], "Bearer \xe9"):
        assert {status(path, Authorization=wrong.strip()) for path in paths} == {401}
    assert {status(path, Authorization=token) for path in paths} == {200}
    for host in ("example.test", f"127.0.0.1.example.test:{server.port}", "localhost@example.test"):
        assert {status(path, Authorization=token, Host=host) for path in paths} == {403}
    cancel = f"/api/runs/{run_id}/cancel"
    for origin in ("http://example.test", "null", f"http://127.0.0.1:{server.port + 1}"):
        assert status(cancel, "POST", Authorization=token, Origin=origin) == 403
    assert status(cancel, Authorization=token) == 405
    assert status("/api/runs", Authorization=token, Host="localhost:9", Origin="http://localhost:9") == 200

    # Every other port of loopback is sent the cookie too, so it must open no data.
    with requests.Session() as browser:
        assert server.token not in browser.get(server.address, timeout=60).headers["Set-Cookie"]
        assert [status(path, session=browser) for path in paths] == [200, 200, 401, 401]
    assert status("/static/%2e%2e/guard.py", Authorization=token) == 404

    for path, kind in zip(outputs, ["application/octet-stream"] * 2 + ["image/png"], strict=True):
        sent = server.get(f"/runs/{run_id}/outputs/content", path=path)
        assert (sent.content, sent.headers["Content-Type"]) == (outputs[path], kind)
        assert sent.headers["Content-Disposition"].startswith("attachment;")
        assert sent.headers["X-Content-Type-Options"] == "nosniff"
    assert "have nothing at" in server.get(f"/runs/{run_id}/outputs/content", path="../../.env").json()["error"]
    assert "whole number" in server.get(f"/runs/{run_id}/log", at="-1").json()["error"]

    wait_until(lambda: (server.get("/runs").json()["data"] or {}).get("total") == 2, lambda: "no runs are listed", 90)
    for path in ("/runs", f"/runs/{run_id}", f"/runs/{run_id}/details", f"/runs/{run_id}/diff/{other}"):
        text = server.get(path).text
        assert ("[secret]" in text, "hunter2222" in text, KEY in text) == (True, False, False), text
    assert server.get("/runs", q="hunter").json()["data"]["matching"] == 0

    again = [sys.executable, "-m", "gpuladder.cli.start", "ui", "--port", str(server.port)]
    refused = subprocess.run(again, cwd=runs.folder / "project", capture_output=True, text=True)
    assert (refused.returncode, "Choose another with --port" in refused.stderr) == (78, True)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(60) == 0


def test_a_run_of_the_release_has_its_log_and_its_outputs(world):
    said = restore(world, LAST_RELEASE, "finished-run")
    with serving("gpuladder", "ui", "--port", "0", cwd=world.project, env=world.env) as server:
        assert server.get("/runs/tune").json()["data"]["state"] == "succeeded"
        assert server.get("/runs/tune/log").json()["data"]["text"] == said["logs tune"]
        assert server.get("/runs/tune/outputs/content", path="out/model").text == "weights\n"
