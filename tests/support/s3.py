"""A real S3 server on loopback: SeaweedFS, which scripts/ensure-s3.sh installs."""

import json
import os
import pwd
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.sshd import HOST, Daemon, wait_until

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
WEED = shutil.which("weed", path=f"{_CACHE / 'gpuladder/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_KEY, _SECRET, _BUCKET = "sandbox-s3-key", "sandbox-s3-secret", "state"


def missing():
    return None if WEED else "Run scripts/ensure-s3.sh, which installs SeaweedFS."


@contextmanager
def s3_backend(folder):
    """Yields the variables that put Pulumi's state in a new bucket."""
    folder.mkdir()
    identity = {"name": "test", "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as holders:
        ports = {name: holders.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in _PORTS}
    options = ports | {"dir": folder, "ip": HOST, "ip.bind": HOST, "s3.config": folder / "s3.json"}
    options |= {"master.telemetry": "false", "s3.port.iceberg": 0, "master.volumeSizeLimitMB": 64, "volume.max": 30}
    options |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
    command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    server = Daemon(command, pwd.getpwuid(os.getuid()).pw_name, ports["s3.port"], folder / "log", {"HOME": str(folder)})
    try:
        server.start()
        shell = [WEED, "shell", f"-master={HOST}:{ports['master.port']}.{ports['master.port.grpc']}"]

        def has_bucket():
            script = f"s3.bucket.create -name {_BUCKET}\ns3.bucket.list\n"
            return (
                f" {_BUCKET}\t"
                in subprocess.run(shell, input=script, capture_output=True, text=True, timeout=60).stdout
            )

        wait_until(has_bucket, server.log.read_text, 90)
        query = f"endpoint={HOST}:{ports['s3.port']}&disableSSL=true&s3ForcePathStyle=true&region=us-east-1"
        yield {
            "PULUMI_BACKEND_URL": f"s3://{_BUCKET}?{query}",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    finally:
        server.stop()
