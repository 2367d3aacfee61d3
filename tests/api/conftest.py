import os

import pytest

from tests.support.checkout import Checkout


@pytest.fixture
def desk(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{name}", "a@example.invalid")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PULUMI_BACKEND_URL", "file://./state")
    monkeypatch.setattr("gpuladder.engine.backend.Backend.names", lambda _: [])
    return Checkout(tmp_path)
