"""What a person sees without -v: in a pipe, and on a terminal."""

import io
import os
import pty
import re
import shutil
import subprocess

import pytest

from gpuladder.cli.output import Output
from gpuladder.core.errors import BootstrapError
from gpuladder.core.events import LogText, Progress, RungTried, Started, Warned
from gpuladder.core.names import name_for_a_run, parse_name
from gpuladder.core.records import Attempt
from gpuladder.core.reports import RunStatuses
from tests.support.forked import forking
from tests.support.world import ROOT

# Somebody who has a key, and has set nothing else.
NEWCOMER = dict.fromkeys(
    ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "GPULADDER_PROJECT", "GITHUB_TOKEN", "GPULADDER_VERBOSE")
)


def tried(lane, outcome):
    return RungTried(text=f"{lane}: {outcome}", lane=lane, attempt=Attempt(rung="r", outcome=outcome))


def step(text):
    return Progress(text=text, is_detail=True)


def log(data):
    return LogText(text=data.decode(), attempt=1, data=data)


def shown(capfd, *events, error=None, **options):
    """Returns stdout and stderr."""
    out = Output(**options)

    def call():
        for event in events:
            out.on_event(event)
        if error:
            raise error
        return RunStatuses(runs=())

    try:
        out.show(call)
    except BootstrapError:
        assert error
    return tuple(capfd.readouterr())


WALK = [tried("hosts", "skipped"), *[tried("gcp", "no-capacity")] * 9, tried("gcp", "quota")]
WALK += [tried("runpod", "no-capacity"), tried("runpod", "claimed")]


def test_a_dry_cloud_is_one_line_however_often_it_is_asked_and_the_result_has_stdout(capfd):
    said = shown(capfd, step("asking"), *WALK, *WALK, Warned(text="late"))
    assert said == ("No runs.\n", "No machine from GCP: no capacity in 9 tries, no quota.\nwarning: late\n")


def test_verbose_has_every_step(capfd):
    assert shown(capfd, step("asking"), *WALK, verbose=True)[1].splitlines() == ["asking", *(it.text for it in WALK)]


def test_a_failure_shows_the_steps_since_the_last_line_and_a_cloud_that_did_not_answer(capfd):
    events = Started(text="dev"), step("early"), Progress(text="Got one."), step("installing"), tried("gcp", "down")
    said = shown(capfd, *events, error=BootstrapError("no"))
    assert said == ("", "Got one.\nNo machine from GCP: no answer.\ninstalling\n")
    assert shown(capfd, step("The code is here."), error=BootstrapError("no")) == ("", "")


@pytest.mark.parametrize("ours", [b"gpuladder: none was restored\n", b"[node 1] gpuladder: Ray is up\n"])
def test_the_agents_lines_and_the_result_stay_out_of_the_commands_output(capfd, ours):
    events = log(ours + b"one gpuladder: \n" + ours), log(b"two")
    assert shown(capfd, *events, follows_a_log=True) == ("one gpuladder: \ntwo", ours.decode() * 2 + "No runs.\n")
    assert shown(capfd, *events)[0].startswith(ours.decode())


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_is_honoured_and_the_live_line_spares_a_line_that_the_log_left_open(monkeypatch, no_color):
    terminal = Terminal(io.BytesIO(), "utf-8", write_through=True)
    for name, value in {"NO_COLOR": no_color, "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(f"sys.{stream}", terminal)
    out = Output(follows_a_log=True)
    events = Warned(text="late"), log(b"done"), Started(text="pulling")
    out.show(lambda: [*map(out.on_event, events), RunStatuses(runs=())][-1])
    written = terminal.buffer.getvalue().decode()
    assert (bool(re.search(r"\x1b\[[\d;]+m", written)), "done\n" in written) == (not no_color, True)


@pytest.mark.parametrize(
    ("checkout", "command", "name"),
    [
        ("spirals", ["python", "train.py", "--out", "x.py"], "spirals-train"),
        ("My_Repo", ["uv run 'src/Fine_Tune.py' | tee log"], "my-repo-fine-tune"),
        ("lm", ["torchrun", "--nproc-per-node", "8", "-m", "lm.cli.pretrain"], "lm-pretrain"),
        ("lm", ["A=1 B=x/y ./bin/evaluate --all"], "lm-evaluate"),
        ("2027-paper", ["nvidia-smi"], "run-2027-paper-nvidia-smi"),
        ("epm-tools", ["true"], "run-epm-tools-true"),
        ("研究", ["python", "学習.py"], "run"),
        ("x" * 200, ["y" * 200 + ".sh"], "x" * 20 + "-" + "y" * 20),
    ],
)
def test_a_run_with_no_name_is_named_after_its_checkout_and_its_script(checkout, command, name):
    assert name_for_a_run(checkout, command) == name == parse_name(name).stack


@pytest.fixture
def code(world):
    (folder := world.box.home / "spirals").mkdir()
    shutil.copy(ROOT / "examples" / "train.py", folder)
    world.repos.sh("git init -q; git add -A; git commit -qm first", folder)
    world.scenario(gcp={"stock": []})
    return folder


def on_a_terminal(world, code, *words):
    """Returns all that was written, and the lines that stay on the screen."""
    ours, theirs = pty.openpty()
    env = {name: it for name, it in (world.env | NEWCOMER).items() if it} | {"TERM": "xterm", "COLUMNS": "200"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["gpuladder", *words], cwd=code, env=forking(world, env), **streams) as run:
        os.close(theirs)
        written = b""
        with io.FileIO(ours) as screen, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                written += screen.read(65536)
    assert run.returncode == 0, written
    lines = [""]
    for piece in re.split(r"(\r\n|\x1b\[[\d;?]*[A-Za-z]|\r)", written.decode()):
        if piece == "\r\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif not piece.startswith(("\x1b", "\r")):
            lines[-1] += piece
    return written.decode(), lines[:-1]


@pytest.mark.slow
def test_a_first_run_needs_one_command_and_leaves_six_lines_of_ours(world, code):
    written, lines = on_a_terminal(world, code, "run", "--", "python", "train.py", "--epochs", "10")
    beginnings = [
        "Made a project",
        "No machine from GCP: no capacity in ",
        "Got 1 x H100 from RunPod: epm-spirals-train",
    ]
    beginnings += ["epoch 10:", "epm-spirals-train: succeeded", "Its results are in", "It has no machine"]
    assert [line[: len(it)] for line, it in zip(lines, beginnings, strict=True)] == beginnings, lines
    assert re.search(r"bootstrap \w+: \w+.* \(\d:\d\d\)", written)
    assert (code / "results/spirals-train/out/weights.json").exists()

    def cli(*words, **variables):
        return world.cli(*words, cwd=code, env=NEWCOMER | variables).ok().stdout

    assert ["no-capacity" in cli("show", *flags) for flags in ([], ["-v"])] == [False, True]
    cli("init")
    assert (cli("logs").startswith("epoch 10"), [it.name for it in code.glob("*.yaml")]) == (True, ["gpuladder.yaml"])
    typed = {"_GPULADDER_COMPLETE": "complete_bash", "COMP_WORDS": "gpuladder logs", "COMP_CWORD": "2"}
    assert re.fullmatch(r"spirals-train\n\d{8}-\d{6}-\w{6}\n", cli(**typed))
    world.assert_nothing_left()


@pytest.mark.slow
def test_in_a_pipe_stdout_is_the_commands_alone_and_a_sweep_has_three_lines_a_member(world, code):
    flags = ("--checkpoint", "ck", "--linger", "1m", "--set", "lanes=runpod")
    run = world.cli("run", *flags, "--", "echo one; echo two >&2", cwd=code, env=NEWCOMER).ok()
    assert run.stdout == "one\ntwo\n"
    sweep = world.cli(
        "run", "rates", "--each", "LR=1,2,3,4", *flags[4:], "--parallel", "1", "--", "echo $LR", cwd=code, env=NEWCOMER
    )
    assert len(sweep.ok().text.splitlines()) <= 4 * 3 + 5, sweep.text


def test_offers_folds_what_is_skipped_into_a_count_unless_nothing_else_is_left(world):
    def offers(*flags):
        return world.cli("offers", "--gpu", "24GB+", *flags, env={"GPULADDER_VERBOSE": None}).stdout

    brief, whole = offers("--max-price", "1"), offers("--max-price", "1", "-v")
    assert ("skipped: " in brief, f"\n{whole.count('skipped: ')} more would be skipped" in brief) == (False, True)
    assert "skipped: " in offers("--max-price", "0.01")


def test_a_newcomers_init_writes_only_a_job_file_that_can_be_run(world, code):
    def cli(*words):
        return world.cli(*words, cwd=code, env=NEWCOMER)

    cli("init").ok()
    assert sorted(it.name for it in code.glob("[!.]*")) == ["gpuladder.schema.json", "gpuladder.yaml", "train.py"]
    assert ("1 of 1 would run" in cli("make", "--dry-run").ok().text, "nothing" in cli("init").ok().text) == (
        True,
        True,
    )
    cli("logs").failed("no run here yet")
    assert "`pulumi login`" in cli("init", str(world.box.home / "gpus")).ok().text


def test_init_names_the_folder_that_it_wrote_to(world):
    (folder := world.box.home / "gpus").mkdir()
    assert f" in {folder}.\n" in world.cli("init", ".", cwd=folder).ok().text
