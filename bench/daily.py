"""The commands that are typed all day, each against the plain tool."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import mean, median

from obstore.store import S3Store

from bench.rig import ROUNDS, Copier, Figure, checkout_with_files, new_stack, run, timed
from gpuladder.api.sandbox import open_sandbox
from tests.support import s3

FILES = 10_000
# The simpler designs that cli/start.py and its stored help stand in place of. If one meets its target, use it.
PLAIN_TYPER = (
    sys.executable,
    "-c",
    "import sys; sys.argv[0] = 'gpuladder'; from gpuladder.cli.main import main; main()",
)
EMPTY_TYPER = (
    sys.executable,
    "-c",
    "import typer; app = typer.Typer(rich_markup_mode=None); app.command()(lambda: 0); app()",
)
# The least that parsing `ssh` and `sync` with Typer could cost: loading the commands, and then the same shortcut.
AFTER_TYPER = (sys.executable, "-c", "import gpuladder.cli.main; from gpuladder.cli.start import main; main()")


def _ratio(measure: str, ours: Callable[[], float], theirs: Callable[[], float], target: float, rounds: int) -> Figure:
    """By means: a login takes 40 ms longer whenever TCP delays an acknowledgement, so a median jumps between two."""
    _, *pairs = [(ours(), theirs()) for _ in range(rounds + 1)]
    one, other = (mean(times) for times in zip(*pairs, strict=True))
    by_medians = truediv(*(median(times) for times in zip(*pairs, strict=True)))
    detail = f"{one * 1000:.0f} ms against {other * 1000:.0f} ms; {by_medians:.2f} by medians"
    return Figure(measure, one / other, target, detail)


def starting() -> Iterator[Figure]:
    with open_sandbox() as box:
        new_stack(box, "issue-156")

        def against_python(measure: str, *command: str) -> Figure:
            python = partial(timed, box, sys.executable, "-c", "pass")
            return _ratio(f"{measure} against `python -c pass`", partial(timed, box, *command), python, 5, 21)

        for flag in ("--help", "--version"):
            yield against_python(f"`{flag}`", "gpuladder", flag)
            yield against_python(f"not used: `{flag}` by plain Typer,", *PLAIN_TYPER, flag)
        yield against_python("not used: `--help` of an empty Typer application,", *EMPTY_TYPER, "--help")
        box.env |= {"_GPULADDER_COMPLETE": "complete_bash", "COMP_WORDS": "gpuladder ssh 1", "COMP_CWORD": "2"}
        yield against_python("completing a name", "gpuladder")
        yield against_python("not used: completion by plain Typer,", *PLAIN_TYPER)


def reaching() -> Iterator[Figure]:
    with open_sandbox() as box:
        new_stack(box, "issue-156", lanes="runpod")
        run(box, "gpuladder", "provision", "156")
        run(box, "gpuladder", "ssh-config", "--install")
        ssh, words = partial(timed, box, "ssh", "epm-issue-156", "true"), ("ssh", "156", "--", "true")
        yield _ratio("`ssh NAME -- true` against `ssh`", partial(timed, box, "gpuladder", *words), ssh, 1.5, 61)
        yield _ratio("not used: the same with Typer loaded", partial(timed, box, *AFTER_TYPER, *words), ssh, 1.5, 61)

        code = checkout_with_files(box, FILES)

        def after_an_edit(*command: str) -> float:
            with (code / "train.py").open("a") as file:
                file.write("print()\n")
            return timed(box, *command, cwd=code)

        rsync = partial(after_an_edit, "rsync", "-a", "--delete", "--exclude=.git", "./", "epm-issue-156:../by-rsync")
        measure = "`sync` of one edit in 10,000 files against `rsync`"
        yield _ratio(measure, partial(after_an_edit, "gpuladder", "sync", "156"), rsync, 1.5, 31)
        with_typer = partial(after_an_edit, *AFTER_TYPER, "sync", "156")
        yield _ratio("not used: the same with Typer loaded", with_typer, rsync, 1.5, 31)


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
