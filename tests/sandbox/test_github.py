import requests


def with_token(box, token=None):
    return box.defaults["repo"].replace("//", f"//x-access-token:{token or box.env['GITHUB_TOKEN']}@")


def git(client, *words, **env):
    return client.run("git", *words, GIT_TERMINAL_PROMPT="0", **env)


def api(box, method, path, body=None):
    headers = {"Authorization": f"Bearer {box.env['GITHUB_TOKEN']}"}
    return requests.request(method, f"{box.env['GITHUB_API_URL']}/{path}", json=body, headers=headers)


def test_the_token_allows_a_partial_clone_and_a_push(box, client):
    assert git(client, "clone", "-q", "--filter=blob:none", with_token(box)).stderr == ""
    assert git(client, "-C", "sample", "rev-list", "--count", "main..origin/feature").stdout == "1\n"
    assert git(client, "-C", "sample", "tag").stdout == "v1\n"
    git(client, "-C", "sample", "commit", "--allow-empty", "-m", "Work")
    assert git(client, "-C", "sample", "push").returncode == 0
    assert git(client, "-C", box.repository, "log", "-1", "--format=%s %an").stdout == "Work gpuladder sandbox\n"


def test_the_repository_is_private_unless_the_scenario_opens_it(box, client):
    assert git(client, "ls-remote", box.defaults["repo"]).returncode == 128
    assert "Authentication failed" in git(client, "ls-remote", with_token(box, "wrong")).stderr
    box.set_scenario({"git": {"rejectCredentials": True}})
    assert "Authentication failed" in git(client, "ls-remote", with_token(box)).stderr
    box.set_scenario({"git": {"public": True}})
    assert git(client, "clone", box.defaults["repo"]).returncode == 0
    assert git(client, "-C", "sample", "push", "origin", "main:new").returncode == 128


def test_a_deploy_key_opens_ssh_until_it_is_revoked(box, client):
    url = api(box, "GET", "repos/research/sample").json()["ssh_url"]
    known_hosts = box.home / "known_hosts"
    known_hosts.write_text(f"* {api(box, 'GET', 'meta').json()['ssh_keys'][0]}\n")
    ssh = {"GIT_SSH_COMMAND": f"ssh -i {client.key_file} -oBatchMode=yes -oUserKnownHostsFile={known_hosts}"}
    assert "Permission denied" in git(client, "ls-remote", url, **ssh).stderr

    asked = {"title": "vm", "key": client.public_key, "read_only": True}
    key = api(box, "POST", "repos/research/sample/keys", asked).json()
    assert api(box, "POST", "repos/research/sample/keys", asked).status_code == 422
    assert box.state()["deployKeys"] == api(box, "GET", "repos/research/sample/keys").json() == [key]
    assert git(client, "clone", url, **ssh).returncode == 0
    assert "read only" in git(client, "-C", "sample", "push", "origin", "main:new", **ssh).stderr

    assert api(box, "DELETE", f"repos/research/sample/keys/{key['id']}").status_code == 204
    assert "Permission denied" in git(client, "ls-remote", url, **ssh).stderr
    assert {call["lane"] for call in box.state()["calls"]} == {"github"}
