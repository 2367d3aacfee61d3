"""`make example`: makes the fine-tune's jobs in the sandbox, and trains one member again with a preemption.

The outputs go below the folder that is named on the command line. It fails unless the best model has learnt an edit
that was never committed, a second make has nothing to do, and the two trainings' losses are the same.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import requests
from uv import find_uv_bin

from gpuladder.api.sandbox import open_sandbox
from gpuladder.config.envfile import as_dotenv
from sandbox.world import Sandbox

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "finetune"
COMMITTED_TOWN, EDITED_TOWN = "Oxbridge", "Lisbon"
MODEL = "hf://distilbert/distilgpt2"
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
RATE, STEPS, HALFWAY = "3e-4", "40", "step 20 of 40"
# How this computer reaches its package index and the model hub.
_PASSED_ON = re.compile(r"HF_HUB_\w+|HF_ENDPOINT|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|UV_(DEFAULT_INDEX|INDEX_URL)")


def machine_variables() -> dict[str, str]:
    """A sandbox's machine reaches loopback alone. These let it use HTTPS, and this computer's cache of packages."""
    uv_cache = subprocess.run([find_uv_bin(), "cache", "dir"], capture_output=True, text=True, check=True).stdout
    proxy = os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY", "")
    return {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)} | {
        "https_proxy": proxy,
        "HTTPS_PROXY": proxy,
        "UV_CACHE_DIR": uv_cache.strip(),
        # It shares this computer's cores, and PyTorch's threads are ten times slower when they have to wait for one.
        "OMP_NUM_THREADS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }


class Researcher:
    """Someone with a checkout of the example, who has set up nothing else."""

    def __init__(self, box: Sandbox) -> None:
        self.box, self.checkout = box, box.root / "finetune"
        shutil.copytree(
            EXAMPLE,
            self.checkout,
            ignore=shutil.ignore_patterns("__pycache__", "model", "checkpoints", "text", "results"),
        )
        (self.checkout / ".env").write_text(as_dotenv(variables := machine_variables()))
        # The model is looked up from this computer, before anything is rented.
        self._env = box.env | {name: it for name, it in variables.items() if not name.startswith(("UV_", "OMP_"))}

    def type(self, *command: str, on_line: Callable[[str], None] = lambda _: None) -> str:
        print(f"\n$ {shlex.join(command)}", flush=True)
        output = ""
        with subprocess.Popen(command, cwd=self.checkout, env=self._env, stdout=subprocess.PIPE, text=True) as it:
            for line in it.stdout or ():
                print(line, end="", flush=True)
                output += line
                on_line(line)
        expect(it.returncode == 0, f"That command exited with {it.returncode}.")
        return output

    def commit_and_then_edit(self) -> None:
        self.type("git", "init", "--quiet", "--initial-branch=main")
        self.type("git", "add", ".")
        self.type("git", "commit", "--quiet", "--message=Fine-tune distilgpt2")
        self.type(sys.executable, "make_text.py")
        script = self.checkout / "tokenise.py"
        script.write_text(script.read_text().replace(COMMITTED_TOWN, EDITED_TOWN))
        self.type("git", "--no-pager", "diff", "--unified=0")

    def make(self, results: Path) -> str:
        said = self.type("gpuladder", "make", "--to", str(results))
        expect(not self.box.state()["machines"], "The make has left a machine.")
        return said

    def train(self, results: Path, *flags: str, on_line: Callable[[str], None]) -> str:
        inputs = [f"tokens.json={results}/tokenise/tokens.json", *(f"base/{it}={MODEL}/{it}" for it in MODEL_FILES)]
        flags += ("--gpu", "none", "--to", str(results / "preempted"), *(f"--input={it}" for it in inputs))
        log = self.type("gpuladder", "run", "spot", *flags, "--", "python", "finetune.py", RATE, STEPS, on_line=on_line)
        expect(not self.box.state()["machines"], "The run has left a machine.")
        return log


class Preemption:
    """Has the cloud take the machine away once training is halfway, and a whole checkpoint is in the store.

    That is the one to fall back on where this computer is too busy to save another within the cloud's notice."""

    def __init__(self, box: Sandbox, store: Path) -> None:
        self.box, self.store, self.is_halfway, self.has_happened = box, store, False, False

    def __call__(self, line: str) -> None:
        self.is_halfway |= line.startswith(HALFWAY)
        if self.is_halfway and not self.has_happened and self._has_checkpoint():
            self.has_happened = True
            (machine,) = self.box.state()["machines"]
            print(f"\n(The cloud preempts {machine['name']}.)\n", flush=True)
            requests.post(f"{self.box.url}/machines/{machine['id']}/preempt", timeout=60).raise_for_status()

    def _has_checkpoint(self) -> bool:
        return any("trainer_state.json" in index.read_text() for index in self.store.rglob("checkpoints/*.json"))


def expect(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"The example failed. {failure}")


def main(results: Path) -> None:
    for name in ("tokenise", "train", "report", "preempted"):
        shutil.rmtree(results / name, ignore_errors=True)
    with open_sandbox() as box:
        researcher = Researcher(box)
        researcher.commit_and_then_edit()
        researcher.make(results)
        expect(EDITED_TOWN in (results / "report" / "report.txt").read_text(), "The model has not learnt the edit.")
        expect("Nothing to do" in researcher.make(results), "The second make has found something to do.")

        store = box.root / "store"
        spot = ("--set", "lanes=gcp", "--set", "spot=true", "--results", f"file://{store}")
        saving = ("--checkpoint", "checkpoints", "--set", "checkpointMinutes=0.02")
        log = researcher.train(results, *spot, *saving, on_line=Preemption(box, store))

    starts = [int(step) for step in re.findall(r"from step (\d+)", log)]
    expect(len(starts) == 2 and starts[1] > 0, f"It did not resume: its attempts began at the steps {starts}.")
    unbroken, resumed = (
        json.loads((results / name / "model" / "losses.json").read_text())
        for name in (f"train/LR={RATE},STEPS={STEPS}", "preempted")
    )
    expect(resumed == unbroken, f"The losses differ:\n{unbroken}\n{resumed}")
    print(f"\nIt resumed at step {starts[1]}, and all {len(resumed)} losses equal the unbroken run's.")
    print(f"The results are in {results}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
