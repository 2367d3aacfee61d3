"""Plain clients for the stand-ins, written from the clouds' documents and not from gpuladder's."""

import subprocess
import time
from collections.abc import Callable
from typing import Any

import asyncssh
import requests

from sandbox.world import Sandbox

H100 = "NVIDIA H100 80GB HBM3"
ZONE = "us-central1-a"
POD_FIELDS = "id desiredStatus gpuCount lastStartedAt runtime { ports { type publicPort isIpPublic } }"
DEPLOY = "mutation($input: PodFindAndDeployOnDemandInput!) { podFindAndDeployOnDemand(input: $input) { id } }"


def eventually(probe: Callable[[], Any], seconds: float = 20) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


class Client:
    def __init__(self, box: Sandbox) -> None:
        self.box = box
        key = asyncssh.generate_private_key("ssh-ed25519")
        self.key_file = box.home / "key"
        key.write_private_key(self.key_file)
        self.key_file.chmod(0o600)
        self.public_key = key.export_public_key().decode().strip()
        self.ssh_command = ["ssh", "-i", str(self.key_file), "-oBatchMode=yes", "-oLogLevel=ERROR"]
        self.ssh_command += ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]

    def run(self, *argv: object, stdin: str = "", **env: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [str(word) for word in argv],
            env=self.box.env | env,
            cwd=self.box.project,
            input=stdin,
            text=True,
            capture_output=True,
            timeout=120,
        )

    def ssh(self, port: int, *words: str, to: str = "root@127.0.0.1", stdin: str = ""):
        return self.run(*self.ssh_command, "-p", port, to, *words, stdin=stdin)

    def machines(self) -> list[dict]:
        return self.box.state()["machines"]

    def machine(self, id: str) -> dict:
        return next(machine for machine in self.machines() if id in (machine["id"], machine["name"]))

    def rest(self, method: str, path: str, body: Any = None, key: str | None = None) -> requests.Response:
        return self._runpod(method, f"v2/{path}", body, key)

    def graphql(self, query: str, key: str | None = None, **variables: Any) -> requests.Response:
        return self._runpod("POST", "graphql", {"query": query, "variables": variables}, key)

    def _runpod(self, method: str, path: str, body: Any, key: str | None) -> requests.Response:
        env = self.box.env
        headers = {"Authorization": f"Bearer {key or env['RUNPOD_API_KEY']}"}
        return requests.request(method, f"{env['RUNPOD_API_BASE_URL']}/{path}", json=body, headers=headers)

    def deploy(self, **changes: Any) -> requests.Response:
        order = {
            "name": "pod",
            "gpuTypeId": H100,
            "gpuCount": 1,
            "cloudType": "ALL",
            "imageName": "runpod/pytorch",
            "ports": "22/tcp",
            "volumeInGb": 200,
            "volumeMountPath": "/root/workspace",
            "env": [{"key": "PUBLIC_KEY", "value": self.public_key}],
        }
        return self.graphql(DEPLOY, input=order | changes)

    def rent(self, **changes: Any) -> str:
        return self.deploy(**changes).json()["data"]["podFindAndDeployOnDemand"]["id"]

    def pod(self, id: str) -> dict | None:
        return self.graphql(f'{{ pod(input: {{podId: "{id}"}}) {{ {POD_FIELDS} }} }}').json()["data"]["pod"]

    def listed_port(self, id: str) -> int:
        ports = eventually(lambda: self.pod(id)["runtime"])["ports"]
        return next(port["publicPort"] for port in ports if port["isIpPublic"])

    def ready_pod(self, **changes: Any) -> tuple[str, int]:
        id = self.rent(**changes)
        eventually(lambda: self.machine(id)["sshSince"])
        return id, self.listed_port(id)

    def compute(self, method: str, path: str, body: Any = None, **query: Any) -> requests.Response:
        env = self.box.env
        url = f"{env['GOOGLE_COMPUTE_CUSTOM_ENDPOINT']}projects/{env['GOOGLE_PROJECT']}/{path}".rstrip("/")
        headers = {"Authorization": f"Bearer {env['GOOGLE_OAUTH_ACCESS_TOKEN']}"}
        return requests.request(method, url, json=body, params=query, headers=headers)

    def finish(self, response: requests.Response) -> dict:
        assert response.status_code == 200, response.text
        path = response.json()["selfLink"].split("/", 7)[7]
        return self.compute("POST", f"{path}/wait").json()

    def insert(self, request_id: str | None = None, script: str = "", **changes: Any) -> requests.Response:
        metadata = {
            "enable-oslogin": "FALSE",
            "enable-guest-attributes": "TRUE",
            "ssh-keys": f"dev:{self.public_key}",
            "startup-script": script,
        }
        body = {
            "name": "vm",
            "machineType": f"zones/{ZONE}/machineTypes/a2-ultragpu-1g",
            "disks": [{"boot": True, "initializeParams": {"sourceImage": "projects/p/global/images/family/f"}}],
            "networkInterfaces": [{"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}],
            "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
            "tags": {"items": ["ssh"]},
            "scheduling": {"onHostMaintenance": "TERMINATE"},
        }
        return self.compute("POST", f"zones/{ZONE}/instances", body | changes, requestId=request_id)

    def open_firewall(self, **changes: Any) -> None:
        allowed = [{"IPProtocol": "tcp", "ports": [str(self.box.defaults["gcpSshPort"])]}]
        rule = {"name": "ssh", "allowed": allowed, "sourceRanges": ["0.0.0.0/0"], "targetTags": ["ssh"]}
        assert "error" not in self.finish(self.compute("POST", "global/firewalls", rule | changes))

    def vm_ssh(self, *words: str, to: str = "dev@127.0.0.1"):
        return self.ssh(self.box.defaults["gcpSshPort"], *words, to=to)
