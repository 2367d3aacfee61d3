"""A trainer that is told to stop gets to save, and only a whole save is kept."""

import shlex

import pytest
import uv

from gpuladder.store import layout
from gpuladder.store.checkpoints import read_index, saves_in

slow = pytest.mark.slow
# It answers TERM by finishing its step, which needs its worker and its output, and then saves two files.
TRAINER = """
import multiprocessing, os, pathlib, signal, subprocess, sys, time

def feed(pipe):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while True:
        pipe.recv(), time.sleep(0.05), pipe.send("batch")

if __name__ == "__main__":
    how, asked = sys.argv[1], []
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn" if how == "spawns" else "fork")
    context.Process(target=feed, args=[theirs], daemon=True).start()
    theirs.close()
    signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
    os.makedirs("ck", exist_ok=True)
    steps_left = 3
    while steps_left:
        ours.send("next"), ours.recv()
        pathlib.Path("up").touch()
        steps_left -= bool(asked)
    print("saving", flush=True)
    pathlib.Path("ck/weights").write_text("new")
    if how == "crashes":
        raise OSError("half way")
    time.sleep(900 if how == "hangs" else 0)
    subprocess.run("sleep 0.2; echo new >ck/optimizer", shell=True, check=True)
    print("signals:", len(asked), flush=True)
    sys.exit(143 if how == "exits-143" else 0)
"""
LAUNCHER = """
import signal, subprocess, sys
forwards, rank = sys.argv[1] == "forwards", subprocess.Popen([sys.executable, "train.py", sys.argv[2]])
signal.signal(signal.SIGTERM, lambda *_: forwards and rank.terminate())
rank.wait()
sys.exit(1)
"""


def stopped(machine, line, seconds=20):
    """The files of the checkpoint in the store, after a notice."""
    (machine.checkout / "train.py").write_text(TRAINER)
    (machine.checkout / "launch.py").write_text(LAUNCHER)
    machine.start(f"{line}\ntouch went-on", checkpoints=["ck"], kill_after_seconds=seconds)
    machine.until("up")
    machine.remote.stop("notice")
    assert (machine.finish().state, (machine.checkout / "went-on").exists()) == ("lost", False)
    assert machine.processes("train.py") == []
    return {entry.path for name in saves_in(machine.store) for entry in read_index(machine.store, name) if entry.blocks}


def test_on_a_notice_the_command_has_the_time_that_its_lane_allows(machine):
    line = "mkdir ck; trap 'sleep 1; echo saved >ck/a; exit 0' TERM; touch up; sleep 60 & wait"
    machine.start(line, checkpoints=["ck"], kill_after_seconds=0.1, notice_pause_seconds=20)
    machine.until("up")
    machine.remote.stop("notice")
    assert (machine.finish().exit_code, len(saves_in(machine.store))) == (0, 1)


@pytest.mark.parametrize(
    "line",
    [
        "bash -c 'python3 train.py saves; touch went-on' 2>&1 | tee log",
        *(
            pytest.param(line, marks=slow)
            for line in (
                "exec python3 train.py spawns",
                "python3 train.py exits-143 > >(while read -r it; do echo $it; done)",
                "UV run --no-project bash -c 'timeout 900 python3 train.py saves; touch went-on'",
                "yes | python3 train.py saves",
                "python3 -c 'import os; os.system(\"python3 train.py saves\")'",
                "exec python3 launch.py forwards saves",
                "python3 launch.py waits saves",
            )
        ),
    ],
)
def test_the_trainer_alone_gets_one_term_and_its_whole_checkpoint_is_kept(machine, line):
    assert stopped(machine, line.replace("UV", shlex.quote(uv.find_uv_bin()))) == {"ck/weights", "ck/optimizer"}
    assert "saving\nsignals: 1\n" in machine.log()


@slow
@pytest.mark.parametrize(
    "line", ["python3 train.py crashes | cat", "python3 launch.py forwards crashes", "python3 launch.py forwards hangs"]
)
def test_a_checkpoint_that_was_not_finished_is_not_kept(machine, line):
    assert stopped(machine, line, seconds=3) == set()
    assert ((machine.checkout / "ck/weights").read_text(), machine.store.children(layout.BLOCKS)) == ("new", {})


@slow
def test_a_shell_that_saves_at_once_and_exits_143_keeps_its_checkpoint(machine):
    assert stopped(machine, "mkdir ck; trap 'echo x >ck/state; exit 143' TERM; touch up; sleep 900 & wait") == {
        "ck/state"
    }


@slow
def test_an_attempt_with_no_checkpoint_to_go_on_from_says_so(machine):
    machine.run("echo anew", attempt=2, checkpoints=["ck"])
    assert machine.log(2).endswith("so none was restored.\nanew\n")
