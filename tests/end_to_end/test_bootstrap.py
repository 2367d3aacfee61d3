"""A step that fails fails the run, and a step that runs again loses nothing."""

import json
import shlex
import time
from pathlib import Path

import dotenv
import pytest

from sandbox import credentials
from tests.support.runs import CommandLines
from tests.support.world import ON


@pytest.mark.slow
def test_each_failing_step_stops_the_run_and_the_next_up_carries_on_from_it(world):
    world.scenario("clone-denied")
    world.up(intent="eval", setup="false | cat; echo went on", preflight="echo not fit; exit 3").failed(
        "Authentication failed", "step checkout failed", "still bills"
    )
    machine = world.machine()["id"]
    assert world.steps() == ["tools", "credentials", "checkout"]
    assert "ready" not in world.outputs()

    world.scenario()
    assert "went on" not in world.up().failed("step setup failed").text
    assert world.steps()[3:] == ["checkout", "setup"]
    assert "ready" not in world.outputs()

    world.configure(setup=None)
    world.cli("provision", "156").failed("not fit", "step preflight failed", "still bills", code=70)
    assert world.steps()[5:] == ["setup", "preflight"]
    assert "ready" not in world.outputs()

    world.up(preflight=None).ok()
    assert world.steps()[7:] == ["preflight"]
    assert (world.machine()["id"], world.outputs()["ready"]) == (machine, True)


@pytest.mark.slow
def test_preflight_names_every_fault(world):
    world.scenario(
        machines={"gpuCount": 2, "gpuMemoryMib": 40960},
        runpod={
            "faults": [
                {"operation": "*", "answer": "cloudflare_user_agent_block", "caller": "pod"},
                # With a stop time, the pod would not need its watchdog to reach RunPod.
                {"operation": "updatePod", "answer": "key_lacks_permission"},
            ]
        },
    )
    world.up(requiredEnv="HF_TOKEN, ABSENT", volumeGb=10, minFreeDiskGb=11, **ON["runpod"]).failed(
        "shows 2 GPUs, but 1 were rented",
        "40960 MiB",
        "less than minFreeDiskGb",
        "ABSENT is in requiredEnv",
        "watchdog cannot reach the API",
    )
    assert "ready" not in world.outputs()


@pytest.mark.slow
def test_work_in_the_checkout_survives_a_new_ref_and_every_rerun(world):
    world.up(ref="v1", **ON["runpod"]).ok()
    assert world.outputs()["commit"] == world.commit_of("v1")
    loose = world.ssh("git commit -q --allow-empty -m loose && git rev-parse HEAD").ok().stdout.strip()
    world.up(ref="no-such").failed("'no-such', which is no branch")
    world.up(ref="feature").ok()
    assert world.outputs()["commit"] == (first := world.commit_of("feature"))
    assert "saved-" in world.ssh(f"git branch --contains {loose}").ok().stdout

    world.ssh("echo mine >notes.txt && git add . && git commit -qm mine && git push -q && echo draft >>train.py").ok()
    pushed, checkouts = world.commit_of("feature"), world.steps().count("checkout")
    assert pushed != first
    assert world.ssh("git log -1 --format=%an").stdout == "gpuladder sandbox\n"
    world.cli("bootstrap", "epm-issue-156").ok()
    assert (world.steps().count("checkout"), world.outputs()["commit"]) == (checkouts + 1, first)
    assert world.ssh("git rev-parse HEAD; git status --short").stdout.split() == [pushed, "M", "train.py"]


@pytest.mark.slow
def test_a_step_may_be_noisy_overrun_its_limit_lose_its_host_write_megabytes_of_no_text_or_leave_a_job_behind(world):
    noise = "printf 'step %s\\r' $(seq 20000); echo; printf '密%.0s' $(seq 30000); echo; false"
    lines = world.up(setup=noise, **ON["runpod"]).failed("step 20000", "...密密").text.splitlines()
    assert max(map(len, lines)) < 4200
    assert "step 19999" not in world.transcript
    assert "\ufffd" not in world.transcript
    world.up(setup="sleep 300", stepMinutes=0.1).failed("time limit", "step setup failed")

    world.configure(setup="touch begun; sleep 600", stepMinutes=0.25)
    process = world.start("gpuladder", "provision", "156", real=True)
    world.until((world.checkout() / "begun").exists)
    world.behind_our_back(world.machine(), "freeze")
    world.finish(process).failed("did not answer within the step's time limit", "step setup", "still bills", code=70)
    assert "ready" not in world.outputs()
    world.behind_our_back(world.machine(), "restart")

    before = world.checkpoint().stat().st_size
    binary = r"head -c 20000000 /dev/urandom; head -c 20000000 /dev/zero | tr '\0' '\351'"
    world.up(setup=f"{binary}; sleep 300 &", stepMinutes=1).ok()
    assert world.checkpoint().stat().st_size - before < 200_000


VALUES = {
    "QUOTES": 'it\'s "quoted" secretly',
    "DOLLAR": "pa$$word-${HOME}-$(touch pwned)`touch pwned`",
    "HASH": "before # after the hash",
    "ACCENTS": "  crème brûlée 密  ",
    "LINES": "first secret line\nsecond secret line",
    "SLASH": "C:\\data\\new",
}
ENV_FILE = (
    "\ufeff# saved on Windows\n"
    'export QUOTES="it\'s \\"quoted\\" secretly"\n'
    + "".join(f"{name} = '{value}'\n" for name, value in VALUES.items() if name != "QUOTES")
    + f"RUNPOD_API_KEY={credentials.RUNPOD_KEY}\nSAME_KEY={credentials.RUNPOD_KEY}\n"
).replace("\n", "\r\n")
BLAB = 'env; cat .env ~/.gpuladder/exports ~/.gpuladder/git-credential; set -x; : "$QUOTES" "$LINES"'


@pytest.mark.parametrize("lane", ["runpod", pytest.param("gcp", marks=pytest.mark.slow)])
def test_the_env_arrives_unchanged_and_no_secret_shows_anywhere(world, lane):
    (world.project / ".env").write_bytes(ENV_FILE.encode())
    world.configure(setup=BLAB, preflight=f"{BLAB}; false", **ON[lane])
    process, command_lines = world.start_up(real=True), CommandLines(world.env["SANDBOX_MARKER"])
    while process.poll() is None and "preflight" not in (world.steps() if world.machines() else []):
        # Asking the sandbox costs more than a look.
        for _ in range(10):
            command_lines.look()
            time.sleep(0.005)
    world.finish(process).failed("HASH=[secret]", "password=[secret]")
    world.up(preflight=None).ok()

    checkout = world.checkout()
    assert dotenv.dotenv_values(checkout / ".env", interpolate=False) == VALUES
    shown = world.transcript
    script = "import json, os; print(json.dumps(dict(os.environ)))"
    exported = world.ssh(f"python3 -c {shlex.quote(script)}").ok().json()
    assert {name: exported[name] for name in VALUES} == VALUES
    assert exported["HF_HOME"].startswith(exported["GPULADDER_WORKSPACE"])
    assert (checkout / ".env").is_symlink()
    assert not list(Path(world.machine()["home"]).parent.rglob("pwned"))

    key = next(world.box.home.rglob("ssh/*/key")).read_text().splitlines()[2]
    clouds = [credentials.RUNPOD_KEY, credentials.GOOGLE_TOKEN]
    secrets = [*clouds, credentials.GITHUB_TOKEN, key, "secretly", "pa$$word", "after the hash", "secret line"]
    places = {
        "the terminal": shown,
        "the state": "".join(path.read_text() for path in (world.box.root / "state").rglob("*.json")),
        "API requests": json.dumps([(c["path"], c["query"], c["body"]) for c in world.calls()]),
        "process lists": "\n".join(command_lines.seen),
        "git's config": (checkout / ".git" / "config").read_text(),
    }
    assert "pulumi.dynamic" in places["process lists"]
    assert [(place, secret) for place, text in places.items() for secret in secrets if secret in text] == []
    on_machine = b"".join(p.read_bytes() for p in Path(world.machine()["home"], ".gpuladder").iterdir() if p.is_file())
    assert [secret for secret in clouds if secret.encode() in on_machine] == []
