import io
import subprocess

import pytest
from dotenv import dotenv_values
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpuladder.config.envfile import as_dotenv, as_exports, as_masks, for_machine, parse_env, token_in
from gpuladder.core.errors import SettingsError
from gpuladder.lanes.settings import Settings

CREDENTIALS = Settings.credential_variables()
AWKWARD = ["it's", 'a "b"', "$HOME ${X} $(id) `id`", "a # b", " é漢 ", "one\ntwo\n", "cr\r\n", "C:\\new\\", "\\\\", ""]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("\ufeffA=1\n", {"A": "1"}),
        ("A=1\r\nB='2'\r\n", {"A": "1", "B": "2"}),
        ("# note\n\n  export A = 1  # why", {"A": "1"}),
        ('A="it\'s"\nB=\'say "hi"\'', {"A": "it's", "B": 'say "hi"'}),
        ('A=pa$$word\nB="${A}"', {"A": "pa$$word", "B": "${A}"}),
        ("A=a#b\nB='a # b'", {"A": "a#b", "B": "a # b"}),
        ("A=José da Silva==", {"A": "José da Silva=="}),
        ('A="one\r\ntwo"\r\nB=', {"A": "one\ntwo", "B": ""}),
        ("A=1\nA=2", {"A": "2"}),
        ("", {}),
    ],
)
def test_a_file_is_read_as_people_write_it(text, values):
    assert parse_env(text.encode(), ".env") == values


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"A=1\n\n\nhunter2\n", "line 4"),
        (b'A=1\nB="hunter2\n', "line 2"),
        (b"A='x\ny'\nMY-KEY=hunter2\n", "line 3"),
        ("A=hunter2é".encode("latin-1"), "UTF-8"),
        ("A=hunter2".encode("utf-16"), "UTF-8"),
        ("A=hunter2".encode("utf-16-le"), "UTF-8"),
        (b"A=hunter2" + b"x" * 2**16, "64 KiB"),
        (b"A=hunter2\n" * 2**15, "256 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_place_but_never_the_value(data, reason):
    with pytest.raises(SettingsError, match=rf"^my\.env.*{reason}") as caught:
        parse_env(data, "my.env")
    assert "hunter2" not in str(caught.value)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.text("ab'\"\\$#{}= \t\n\rné\ufeff\u2028", max_size=8), max_size=3))
@example(AWKWARD)
def test_what_is_written_reads_back_unchanged_through_python_dotenv(texts):
    values = {f"KEY_{n}": text for n, text in enumerate(texts)}
    written = as_dotenv(values).encode()
    assert dotenv_values(stream=io.TextIOWrapper(io.BytesIO(written), "utf-8"), interpolate=False) == values


def test_exports_reach_a_real_shell_unchanged_and_leave_its_own_variables_alone(tmp_path):
    values = {f"KEY_{n}": text for n, text in enumerate(AWKWARD)}
    script = as_exports(values | {"HOME": "/Users/ada", "PATH": "/opt/homebrew/bin", "UID": "501"}) + "env -0"
    shell = subprocess.run(["bash", "-es"], input=script.encode(), env={"HOME": str(tmp_path)}, capture_output=True)
    seen = dict(entry.partition("=")[::2] for entry in shell.stdout.decode().split("\0"))
    assert {name: seen.get(name) for name in [*values, "HOME"]} == values | {"HOME": str(tmp_path)}


def test_cloud_credentials_stay_behind_under_any_name():
    values = {
        "HF_TOKEN": "hf_for_the_machine",
        "RUNPOD_API_KEY": "rpa_from_the_file",
        "GOOGLE_CREDENTIALS": "{}",
        "google_oauth_access_token": "x",
        "COPY": "Bearer rpa_from_the_file",
        "ALIAS": "rpa_from_the_shell",
    }
    kept = for_machine(values, {"RUNPOD_API_KEY": "rpa_from_the_shell"}, CREDENTIALS, git_token=True)
    assert kept == {"HF_TOKEN": "hf_for_the_machine"}


def test_a_git_token_travels_only_where_it_is_the_way_in():
    values = {"GH_TOKEN": "ghp_from_the_file"}
    assert for_machine(values, {}, CREDENTIALS, git_token=True) == values
    assert for_machine(values, {}, CREDENTIALS, git_token=False) == {}
    assert token_in({"GITHUB_TOKEN": " "}, values) == "ghp_from_the_file"
    assert token_in({"GH_TOKEN": "second", "GITHUB_TOKEN": "first"}, values) == "first"


def test_masks_cover_each_line_of_a_secret_longest_first_and_spare_trivial_values():
    assert as_masks("1", "hunter", "hunter22\nsecond line") == "second line\nhunter22\nhunter\n"


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r"C:\new\table", r"C:\new\table"),
        (r"'C:\new'", r"C:\new"),
        (r'"C:\\new"', r"C:\new"),
        (r'"C:\Users\me"', r"C:\Users\me"),
        (r"\\server\share", r"\\server\share"),
        (r'"\\\\server\\share"', r"\\server\share"),
        (r'"-----BEGIN-----\nabc\n"', "-----BEGIN-----\nabc\n"),
        (r'"say \"hi\"\t"', 'say "hi"\t'),
    ],
)
def test_backslashes_are_read_as_meant(written, value):
    assert parse_env(f"DATA={written}".encode(), ".env") == {"DATA": value}


@pytest.mark.parametrize(
    "written",
    [
        r'"C:\new"',
        r'"d:\temp\x"',
        r'".\runs"',
        r'"data\sets\new"',
        r'"models\best"',
        r"'\\server\share'",
        '"C:\\dir\\"\nB=x"',
    ],
)
def test_a_quoted_windows_path_that_would_be_misread_is_refused_by_name(written):
    with pytest.raises(SettingsError, match="line 2: DATA looks like a Windows path"):
        parse_env(f"A=1\nDATA={written}".encode(), ".env")


def test_an_enterprise_token_is_for_enterprise_servers_alone():
    environ = {"GITHUB_TOKEN": "public", "GH_ENTERPRISE_TOKEN": "ours"}
    assert (token_in(environ), token_in(environ, enterprise=True)) == ("public", "ours")
    assert (token_in({"GH_ENTERPRISE_TOKEN": "ours"}), token_in({"GH_TOKEN": "any"}, enterprise=True)) == ("", "any")
