import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.config.repo import parse_repo
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import as_label, parse_name, parse_stack
from gpuladder.engine.project import ProjectFolder
from sandbox.gce.rules import check_name
from tests.support.fakes import settings_for


@pytest.mark.parametrize(
    ("stack", "issue", "machine"),
    [
        ("issue-156", 156, "epm-issue-156"),
        ("issue-7-big-2", 7, "epm-issue-7-big-2"),
        ("tokenise", None, "epm-tokenise"),
        ("7b-sweep", None, "epm-7b-sweep"),
    ],
)
def test_a_stack_names_its_issue_and_its_machine(stack, issue, machine):
    assert (parse_stack(stack).issue, parse_stack(stack).machine) == (issue, machine)


@pytest.mark.parametrize(
    "stack",
    [
        "Dev",
        "156",
        "156-b",
        "epm-dev",
        "-a",
        "a.b",
        "é",
        "issue-",
        "issue-1-",
        "issue-1-A",
        "issue-1_a",
        "issue-1\n",
        "issue-1-" + "a" * 52,
    ],
)
def test_any_other_stack_name_is_refused_with_the_form(stack):
    with pytest.raises(SettingsError, match="issue-<N>"):
        parse_stack(stack)


@pytest.mark.parametrize("text", ["156", "issue-156", "epm-issue-156", " EPM-Issue-156\n"])
def test_every_way_to_name_a_machine_means_one_stack(text):
    assert parse_name(text).stack == "issue-156"
    assert parse_name(text, "B").stack == "issue-156-b"


@pytest.mark.parametrize("text", ["", "epm-", "epm-epm-a", "my_run", "epm-issue-", "156 7", "-156", "../156", "a" * 51])
def test_anything_else_is_an_error_and_never_ignored(text):
    with pytest.raises(SettingsError, match="epm-issue-156"):
        parse_name(text)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.from_regex(r"(epm-|issue-|[a-z0-9-]){1,8}", fullmatch=True))
def test_a_stack_is_reached_by_its_name_its_short_name_and_its_machines_and_no_cloud_cuts_it(text):
    try:
        name = parse_stack(text)
    except SettingsError:
        return
    assert {parse_name(typed).stack for typed in (name.stack, name.short, name.machine, name.stack.upper())} == {text}
    assert as_label(text) == text
    check_name("name", f"{name.machine}-01234567")


def test_a_machine_is_found_by_its_prefixed_name_unless_a_stack_has_that_name(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: gpuladder\nconfig: {namePrefix: ' Lab-'}\n")
    (tmp_path / "Pulumi.own.yaml").write_text("config: {'gpuladder:namePrefix': me-}\n")
    (tmp_path / "Pulumi.lab-old.yaml").write_text("config: {}\n")
    (tmp_path / "Pulumi.broken.yaml").write_text("config: [")
    named = ProjectFolder(tmp_path, "gpuladder").stack_named
    typed = ("a", "lab-a", "lab-issue-7", "me-own", "lab-old", "broken")
    assert [(named(text).stack, named(text).machine) for text in typed] == [
        *(("a", "lab-a"), ("a", "lab-a"), ("issue-7", "lab-issue-7")),
        *(("own", "me-own"), ("lab-old", "lab-lab-old"), ("broken", "epm-broken")),
    ]


@pytest.mark.parametrize("prefix", ["7-", "-", "my_lab-", "a" * 21, "a\nb"])
def test_a_prefix_that_a_cloud_would_refuse_is_refused(prefix):
    with pytest.raises(SettingsError, match="namePrefix"):
        settings_for(namePrefix=prefix)


@pytest.mark.parametrize(
    "text",
    [
        "lab/my.repo",
        "https://github.com/lab/my.repo",
        " https://github.com/lab/my.repo.git/ ",
        "git@github.com:lab/my.repo.git",
        "ssh://git@github.com/lab/my.repo.git",
        "ssh://git@github.com:22/lab/my.repo.git",
    ],
)
def test_every_form_of_a_repository_becomes_https(text):
    repo = parse_repo(text)
    assert repo.url.removesuffix(".git") == "https://github.com/lab/my.repo"
    assert (repo.origin, repo.slug, repo.name) == ("https://github.com", "lab/my.repo", "my.repo")


@pytest.mark.parametrize("text", ["git@github.com:20471/model", "ssh://git@github.com:22/20471/model"])
def test_an_owner_whose_name_is_a_number_is_not_taken_for_a_port(text):
    assert parse_repo(text).url == "https://github.com/20471/model"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("https://me:ghp_secret@github.com/lab/repo", "GITHUB_TOKEN"),
        ("http://example.invalid/lab/repo", "https"),
        ("repo", "OWNER/NAME"),
        ("/home/me/repo", "OWNER/NAME"),
        ("https://github.com/lab/..", "OWNER/NAME"),
        ("https://github.com/lab/my repo", "OWNER/NAME"),
    ],
)
def test_a_repository_that_is_unsafe_or_no_address_is_refused(text, reason):
    with pytest.raises(ValueError, match=reason):
        parse_repo(text)


@pytest.mark.parametrize(
    ("repo", "named", "api"),
    [
        ("lab/repo", "", "https://api.github.com"),
        ("lab/repo", "https://git.example.org/api/v3", "https://api.github.com"),
        ("git@git.example.org:lab/repo", "", "https://git.example.org/api/v3"),
        ("git@git.example.org:lab/repo", "https://api.github.com", "https://git.example.org/api/v3"),
        ("git@git.example.org:lab/repo", "https://api.git.example.org/", "https://api.git.example.org"),
        ("https://lab.ghe.com/lab/repo", "", "https://api.lab.ghe.com"),
    ],
)
def test_a_repositorys_api_is_on_its_own_host(repo, named, api):
    assert parse_repo(repo).api_url(named) == api


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("../lib.git", "https://github.com/lab/lib.git"),
        ("../../other/lib", "https://github.com/other/lib"),
        ("git@github.com:other/lib.git", "https://github.com/other/lib.git"),
        ("ssh://git@github.com:22/other/lib", "https://github.com/other/lib"),
        ("git@gitlab.com:other/lib.git", None),
        ("https://github.com.example.org/other/lib", None),
    ],
)
def test_a_submodule_is_a_sibling_only_on_the_same_host(address, url):
    assert parse_repo("lab/repo").sibling(address) == url
