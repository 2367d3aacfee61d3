"""Values that Pulumi's YAML reader would change are refused by name, and no others are."""

import pytest

from gpuladder.config.settings_file import project_outline, refuse_misread_values, values_of
from gpuladder.core.errors import SettingsError
from gpuladder.lanes.settings import Settings


def read(folder, line, file="Pulumi.issue-1.yaml"):
    (folder / "Pulumi.yaml").write_text("name: gpuladder\n")
    (folder / file).write_text(f"name: gpuladder\nconfig:\n  {line}\n")
    refuse_misread_values(Settings, folder, "issue-1")


# Each reading is what Pulumi 3.125 and 3.259 hand the program.
@pytest.mark.parametrize("file", ["Pulumi.yaml", "Pulumi.issue-1.yaml"])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gpuladder:ttlDays: 010", "`ttlDays: 010` as 8"),
        ("ttlDays: {value: 010}", "`ttlDays: 010` as 8"),
        ("ref: 1.10", "as 1.1"),
        ("ref: 0123456", "as 42798"),
        ("ref: 1e5", "as 100000"),
        ("ref: 0x1F", "as 31"),
        ("ref: 1_000", "as 1000"),
        ("ref: 2026-01-01", "00:00:00"),
        ("clusters: [{name: uni, port: 022}]", "`port: 022` as 18"),
    ],
)
def test_a_value_that_would_change_is_refused_with_its_line(tmp_path, file, line, words):
    with pytest.raises(SettingsError, match=f"{file}, line 3: .*{words}"):
        read(tmp_path, line, file)


def test_a_fraction_in_the_projects_file_is_refused_with_what_to_write(tmp_path):
    with pytest.raises(SettingsError, match=r'line 3: .*Write ttlDays: "0\.5"'):
        read(tmp_path, "ttlDays: 0.5", "Pulumi.yaml")


@pytest.mark.parametrize(
    "line",
    [
        *(
            'ttlDays: "010"',
            "ttlDays: 10",
            "ttlDays: 07",
            "ttlDays: 08",
            "ttlDays: 1.50",
            "volumeGb: 1_000",
            "hours: 1e2",
        ),
        *("ref: 156", "ref: 1.1", "ref: v1.10", "ref: 1234e567", "ref: 310e586", "setup: true", "aws:id: 0123", "ref:"),
    ],
)
def test_a_value_that_keeps_its_meaning_passes(tmp_path, line):
    assert read(tmp_path, line) is None


@pytest.mark.parametrize("file", ["Pulumi.yaml", "Pulumi.issue-1.yaml"])
@pytest.mark.parametrize("key", ["guard", "gpuladder:guard", "gcp:project", "TTLdays", "gaurd", "Config", "configs"])
def test_a_setting_beside_config_is_refused_by_name(tmp_path, file, key):
    with pytest.raises(SettingsError, match=f"In {file}, `{key}` stands at the top level"):
        read(tmp_path, f"intent: eval\n{key}: x", file)


def test_pulumis_own_keys_may_stand_beside_config(tmp_path):
    keys = (
        "runtime description main stackConfigDir backend options template plugins packages author website license "
        "requiredPulumiVersion encryptionsalt encryptedkey secretsprovider environment x-shared"
    )
    with pytest.raises(SettingsError, match="`guard` stands"):
        read(tmp_path, "intent: eval\n" + "".join(f"{key}: x\n" for key in (*keys.split(), "guard")))


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
@pytest.mark.parametrize(
    ("text", "guards"),
    [
        ("config: {guard: git push}\n", ["git push"]),
        ("config:\n  intent: eval\ngpuladder:guard: git push\n", ["git push"]),
        ("config:\n<<<<<<< HEAD\n  guard: a\n=======\n  'gpuladder:guard': \"b\"\n>>>>>>> theirs\n", ["a", "b"]),
        ("config:\n  guard: |\n    a\n\n    b\n  ref: [\n", ["a\n\nb"]),
        ("config:\n  # guard: a\n  guardMinutes: 1\n  other:guard: b\n=======\n", []),
        ("config:\n  guard: 'never closed\n", [None]),
    ],
)
def test_a_guard_is_found_whatever_else_is_wrong_with_the_file(tmp_path, saved, text, guards):
    (path := tmp_path / "Pulumi.issue-156.yaml").write_bytes(saved(text))
    assert [value and value.strip() for value in values_of(path, "guard", "gpuladder")] == guards


def test_a_broken_project_file_still_says_where_the_stacks_are_unless_that_is_what_is_broken(tmp_path):
    path, outline = tmp_path / "Pulumi.yaml", "name: gpus\nbackend:\n  url: s3://lab\n"
    path.write_text(f"{outline}config:\n<<<<<<< HEAD\n  name: 1\n=======\n")
    assert project_outline(tmp_path) == {"name": "gpus", "backend": {"url": "s3://lab"}}
    for text in (
        f"<<<<<<< HEAD\n{outline}=======\nname: other\n",
        "name: a\nbackend:\n<<<<<<< HEAD\n  url: b\n=======\n",
    ):
        path.write_text(text)
        with pytest.raises(SettingsError, match="not valid YAML"):
            project_outline(tmp_path)
