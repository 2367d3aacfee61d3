"""On the real engine: what reaches a machine whose host's owner can read it."""

import json
import subprocess

import pytest

from sandbox.credentials import GITHUB_TOKEN, VAST_KEY
from tests.support import s3
from tests.support.desk import Desk
from tests.support.runs import use
from tests.support.world import CREATES

pytestmark = pytest.mark.slow


def test_only_the_secrets_that_are_named_reach_it_by_any_road(world, bucket):
    desk = Desk(world, lanes="vast", gpu="4090", requiredEnv="NEEDED")
    stored, source = use(world, bucket), bucket.url.replace("?", "/set?")
    with (world.project / ".env").open("a") as file:
        file.write("NEEDED=needed-value\n")
    bucket.store.put("set/a", b"private\n")
    desk.run("a", "true").failed("would need the token for", "`repoAuth: upload`", code=78)
    world.scenario(git={"public": True})
    desk.run("a", "true", "--input", f"set={source}", "--dry-run").failed("the key to the input 'set'", code=78)
    assert world.calls(*CREATES) == []

    line = 'echo "$HF_TOKEN $NEEDED ${WANDB_API_KEY-none}" >out'
    said = desk.run("a", line, "--secret", "HF_TOKEN", "--keep").ok().text
    assert desk.result("a/out") == "hf_sandbox_sample_token needed-value none\n"
    assert "does not get WANDB_API_KEY, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY of .env" in said
    desk.run("a", "true", "--results", stored["results"]).failed("Nothing was sent", "the key to `results`", code=78)
    desk.cli("push", "a", source, "set").failed("Nothing was sent", "the key to the input 'set'", code=78)
    desk.cli("keys", "a", "--push").ok()

    machine = world.machine()
    sent = json.dumps([machine["commands"], [call["body"] for call in world.calls()]])

    def is_there(secret):
        search = ["grep", "-rqF", secret, machine["home"], machine["workspace"]]
        return secret in sent or subprocess.run(search).returncode == 0

    secrets = ("needed-value", "wandb_sandbox_sample_key", s3.SECRET, GITHUB_TOKEN, VAST_KEY)
    assert list(filter(is_there, secrets)) == ["needed-value"]
    desk.cli("terminate", "a", "--yes").ok()
    world.assert_nothing_left()
