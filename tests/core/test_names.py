import pytest

from gpuladder.config.repo import parse_repo
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import parse_name, parse_stack


@pytest.mark.parametrize(
    ("stack", "issue", "machine"),
    [("issue-156", 156, "epm-issue-156"), ("issue-7-big-2", 7, "epm-issue-7-big-2")],
)
def test_a_stack_names_its_issue_and_its_machine(stack, issue, machine):
    assert (parse_stack(stack).issue, parse_stack(stack).machine) == (issue, machine)


@pytest.mark.parametrize(
    "stack",
    ["dev", "156", "issue-", "issue-x", "issue-1-", "issue-1-A", "issue-1_a", "issue-1\n", "issue-1-" + "a" * 52],
)
def test_any_other_stack_name_is_refused_with_the_form(stack):
    with pytest.raises(SettingsError, match="issue-<N>"):
        parse_stack(stack)


@pytest.mark.parametrize("text", ["156", "issue-156", "epm-issue-156", " EPM-Issue-156\n"])
def test_every_way_to_name_a_machine_means_one_stack(text):
    assert parse_name(text).stack == "issue-156"
    assert parse_name(text, "B").stack == "issue-156-b"


@pytest.mark.parametrize("text", ["", "epm-156", "pod-156", "epm-issue-", "156 7", "-156", "../156", "issue-issue-156"])
def test_anything_else_is_an_error_and_never_ignored(text):
    with pytest.raises(SettingsError, match="epm-issue-156"):
        parse_name(text)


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
