"""A folder backend with no stack of the project's is told from one that only Pulumi can list."""

import pytest

from gpuladder.engine.internals.state_files import has_no_stack


@pytest.mark.parametrize(
    ("files", "is_empty"),
    [
        ([], True),
        ([".pulumi/meta.yaml"], True),
        ([".pulumi/stacks/another/issue-1.json"], True),
        ([".pulumi/stacks/gpuladder/issue-1.json"], False),
        ([".pulumi/stacks/issue-1.json"], False),
        ([".pulumi/stacks/another/issue-1.json", ".pulumi/stacks/issue-2.json.gz"], False),
        ([".pulumi"], False),
    ],
)
def test_a_folder_is_empty_only_if_no_layout_has_a_state_of_the_project(tmp_path, files, is_empty):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert has_no_stack(tmp_path, "gpuladder") == is_empty


def test_a_folder_that_is_missing_is_not_taken_for_an_empty_one(tmp_path):
    assert not has_no_stack(tmp_path / "not mounted", "gpuladder")
