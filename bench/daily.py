"""The commands that are typed all day, each against the plain tool."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean

from obstore.store import S3Store

from bench.rig import ROUNDS, Copier, Figure, new_stack, run, timed
from gpuladder.api.sandbox import open_sandbox
from tests.support import s3

FILES = 10_000


def _ratio(measure: str, ours: Callable[[], float], theirs: Callable[[], float], target: float, rounds: int) -> Figure:
    """By means: a login takes 40 ms longer whenever TCP delays an acknowledgement, so a median jumps between two."""
    _, *pairs = [(ours(), theirs()) for _ in range(rounds + 1)]
    one, other = (mean(times) for times in zip(*pairs, strict=True))
    return Figure(measure, one / other, target, f"{one * 1000:.0f} ms against {other * 1000:.0f} ms")


def starting() -> Iterator[Figure]:
    with open_sandbox() as box:
        new_stack(box, "issue-156")
        python = partial(timed, box, sys.executable, "-c", "pass")
        for flag in ("--help", "--version"):
            yield _ratio(f"`{flag}` against `python -c pass`", partial(timed, box, "gpuladder", flag), python, 5, 21)
        box.env |= {"_GPULADDER_COMPLETE": "complete_bash", "COMP_WORDS": "gpuladder ssh 1", "COMP_CWORD": "2"}
        yield _ratio("completing a name against `python -c pass`", partial(timed, box, "gpuladder"), python, 5, 21)


def reaching() -> Iterator[Figure]:
    with open_sandbox() as box:
        new_stack(box, "issue-156", lanes="runpod")
        run(box, "gpuladder", "provision", "156")
        run(box, "gpuladder", "ssh-config", "--install")
        ours = partial(timed, box, "gpuladder", "ssh", "156", "--", "true")
        yield _ratio(
            "`ssh NAME -- true` against `ssh`", ours, partial(timed, box, "ssh", "epm-issue-156", "true"), 2, 61
        )

        code = box.home / "code"
        run(box, "git", "clone", "-q", str(box.repository), str(code))
        for number in range(FILES):
            (code / f"part{number % 100}").mkdir(exist_ok=True)
            (code / f"part{number % 100}" / f"file{number}.py").write_text(f"VALUE = {number}\n" * 100)
        run(box, "git", "add", "-A", cwd=code)
        run(
            box,
            "git",
            "-c",
            "user.name=bench",
            "-c",
            "user.email=bench@example.invalid",
            "commit",
            "-qm",
            "files",
            cwd=code,
        )
        box.env["GPULADDER_PROJECT"] = str(box.project)

        def after_an_edit(*command: str) -> float:
            with (code / "train.py").open("a") as file:
                file.write("print()\n")
            return timed(box, *command, cwd=code)

        rsync = partial(after_an_edit, "rsync", "-a", "--delete", "--exclude=.git", "./", "epm-issue-156:../by-rsync")
        measure = "`sync` of one edit in 10,000 files against `rsync`"
        yield _ratio(measure, partial(after_an_edit, "gpuladder", "sync", "156"), rsync, 1.5, 31)


def on_s3() -> Iterator[Figure]:
    with ExitStack() as stack:
        port = stack.enter_context(s3.s3_server(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        boxes = [stack.enter_context(open_sandbox()) for _ in range(2)]
        for box, stacks in zip(boxes, (200, 20), strict=True):
            copier = Copier(box)
            box.set_scenario({"runpod": {"pods": [copier.copy(issue) for issue in range(1, stacks + 1)]}})
            box.env |= s3.backend_variables(port)
            store = S3Store.from_url(
                box.env["PULUMI_BACKEND_URL"].partition("?")[0],
                config={
                    "access_key_id": s3.KEY,
                    "secret_access_key": s3.SECRET,
                    "endpoint": f"http://{s3.HOST}:{port}",
                },
                client_options={"allow_http": True, "proxy_excludes": s3.HOST},
            )
            state = box.root / "state"
            for path in (state / ".pulumi" / "meta.yaml", *state.glob(".pulumi/stacks/gpuladder/*.json")):
                store.put(str(path.relative_to(state)), path)
            if "*" in run(box, "gpuladder", "list"):
                raise SystemExit("The stacks were not found.")
        for words in (["list"], ["reap", "--dry-run"]):
            many, few = (partial(timed, box, "gpuladder", *words) for box in boxes)
            yield _ratio(f"`{' '.join(words)}` on S3, 200 stacks against 20", many, few, 3, ROUNDS)
