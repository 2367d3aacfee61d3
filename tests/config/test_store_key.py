"""The key to `results`."""

import pytest

from gpuladder.config.store_key import GOOGLE_KEY, store_options
from gpuladder.core.errors import CredentialsError


def test_a_key_file_whose_path_lacks_the_slash_after_the_tilde_is_reported_as_unreadable(tmp_path):
    with pytest.raises(CredentialsError, match="that file cannot be read"):
        store_options("gs://lab/runs", {GOOGLE_KEY: "~keys/bucket.json"}, {}, tmp_path)
