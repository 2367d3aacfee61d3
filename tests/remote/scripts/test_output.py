"""Whatever a step prints, Pulumi gets a short tail of valid text with no secret in it."""

import random

import pytest

from gpuladder.remote.steps import step_script

SECRET = "hunter2-" + "s3cr3t" * 40


@pytest.fixture
def printing(machine):
    machine.give({"KEY": SECRET})
    machine.check_out().ok()
    # With nothing to install, the command's output is all that there is.
    machine.sh("rm uv.lock pyproject.toml")
    return machine


@pytest.mark.parametrize(
    "noise",
    [
        "head -c 50000000 /dev/zero | tr '\\0' =",
        "head -c 5000000 /dev/zero | tr '\\0' '\\r'",
        "seq 2000000",
        'yes "$KEY" | head -c 20000000 | tr -d "\\n" || true',
        "head -c 3000000 /dev/zero",
    ],
    ids=["one line", "carriage returns", "many lines", "a line of secrets", "NULs"],
)
def test_much_output_leaves_a_bounded_tail_that_ends_with_the_last_words(printing, noise):
    # The limit is far above what linear work takes, and far below what quadratic work does.
    said = printing.set_up(f"{noise}; echo; echo last words; exit 3", seconds=60).failed().said
    assert said.endswith("last words\nThe step failed.\n")
    assert len(said) < 20_000
    assert "s3cr3t" not in said


def test_any_bytes_reach_pulumi_as_utf8_and_good_characters_survive(printing):
    malformed = [b"\xe9", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf8\x88\x80\x80\x80", b"\xe5\xaf"]
    noise = random.Random(156).randbytes(100_000) + b"\n" + b"".join(b"<%b>" % part for part in malformed)
    (printing.checkout / "noise").write_bytes(noise + "é密🙂\n".encode())
    assert printing.set_up("cat noise").ok().said.endswith("<>" * len(malformed) + "é密🙂\n")


@pytest.mark.parametrize(
    ("limit", "start"),
    [(4000 + 2 * len(SECRET), "..."), (4000, "[secret]"), (1 << 20, "...")],
    ids=["masking", "short once masked", "reading"],
)
def test_a_cut_that_falls_inside_a_secret_shows_none_of_it(printing, limit, start):
    rest = f"yes \"$KEY\" | tr -d '\\n' | head -c {(limit - 100) // len(SECRET) * len(SECRET)}"
    said = (
        printing.set_up(f'set +o pipefail; printf %s "$KEY"; {rest}; printf %0{(limit - 100) % len(SECRET)}d 0')
        .ok()
        .said
    )
    assert said.startswith(start)
    assert "cr3t" not in said


@pytest.mark.slow
def test_a_step_that_ignores_term_ends_at_its_limit_and_shows_progress_without_half_a_secret(printing):
    step = printing.set_up(
        'trap "" TERM; echo working; printf %s "${KEY:0:100}"; sleep 6; echo "${KEY:100}"; sleep 300', seconds=7
    )
    step.failed("s] working", "time limit of 7 s")
    assert "hunter2" not in step.said


def test_a_commands_own_timeout_is_not_called_the_steps(printing):
    assert "time limit" not in printing.set_up("exit 124").failed().said


def test_the_whole_output_stays_on_the_machine_for_its_user_alone(printing):
    printing.set_up("seq 5000").ok()
    log = printing.home / ".gpuladder" / "logs" / "setup.log"
    assert (len(log.read_text().split()), log.stat().st_mode & 0o077) == (5000, 0)


def test_a_steps_comments_are_left_out_and_a_line_of_the_users_that_looks_like_one_is_not():
    script = step_script("guard", {"command": "cat <<END\n# mine\nEND"}, 60, "failed")
    assert [line for line in script.splitlines() if line.lstrip().startswith("#")] == ["#!/bin/bash", "# mine"]
