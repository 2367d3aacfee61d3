"""The real terraform-provider-google, run by OpenTofu against a sandbox."""

import json
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from sandbox.world import Sandbox

Json = dict[str, Any]

# Pulumi's names that are not the provider's own in camel case.
_RENAMED = {
    "allows": "allow",
    "denies": "deny",
    "networkInterfaces": "network_interface",
    "accessConfigs": "access_config",
    "guestAccelerators": "guest_accelerator",
    "scratchDisks": "scratch_disk",
    "pulumiLabels": "terraform_labels",
}


def terraform_name(pulumi_name: str) -> str:
    return _RENAMED.get(pulumi_name) or re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", pulumi_name)


class TerraformError(Exception):
    pass


class _Refuser(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        self.send_error(403)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def refusing_proxy() -> Iterator[str]:
    """The provider asks Google who it is, whatever its endpoint. This keeps that call on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Refuser) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Terraform:
    def __init__(self, installation: Path, proxy: str, box: Sandbox, folder: Path, resources: Json) -> None:
        self._program, self._folder = installation / "bin" / "tofu", folder
        mirror = installation / "plugins"
        (source,) = mirror.glob("*/hashicorp/google")
        provider = {
            "project": box.env["GOOGLE_PROJECT"],
            "access_token": box.env["GOOGLE_OAUTH_ACCESS_TOKEN"],
            "compute_custom_endpoint": box.env["GOOGLE_COMPUTE_CUSTOM_ENDPOINT"],
        }
        program = {
            "terraform": {"required_providers": {"google": {"source": str(source.relative_to(mirror))}}},
            "provider": {"google": provider},
            "resource": resources,
        }
        (folder / "main.tf.json").write_text(json.dumps(program))
        settings = folder / "tofurc"
        settings.write_text(
            f"provider_installation {{\n filesystem_mirror {{ path = {json.dumps(str(mirror))} }}\n}}\n"
        )
        self._env = box.env | {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy}
        self._env |= {"TF_CLI_CONFIG_FILE": str(settings), "CHECKPOINT_DISABLE": "1", "TF_INPUT": "0"}
        self.run("init")

    def run(self, verb: str, *arguments: str) -> None:
        command = [str(self._program), verb, "-no-color", *arguments]
        done = subprocess.run(command, cwd=self._folder, env=self._env, capture_output=True, text=True, timeout=180)
        if done.returncode:
            raise TerraformError(done.stdout + done.stderr)

    def attributes(self) -> Json:
        """Those of the one resource in the state."""
        (resource,) = json.loads((self._folder / "terraform.tfstate").read_bytes())["resources"]
        return dict(resource["instances"][0]["attributes"])
