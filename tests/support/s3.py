"""A real S3 server on loopback: SeaweedFS, which scripts/ensure-s3.sh installs."""

import fcntl
import json
import os
import pwd
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from obstore.store import S3Store

from gpuladder.store.access import StoreAccess
from tests.support.sshd import HOST, Daemon, reserve_port, wait_until

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
WEED = shutil.which("weed", path=f"{_CACHE / 'gpuladder/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
KEY, SECRET, BUCKET = "sandbox-s3-key", "sandbox-s3-secret", "lab"
# A second bucket, which anybody may read.
PUBLIC = "open"


def missing():
    return None if WEED else "Run scripts/ensure-s3.sh, which installs SeaweedFS."


@contextmanager
def s3_server(folder):
    """Yields the port of a new server, which has two empty buckets."""
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    anybody = {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, anybody]}))
    holders = ExitStack()
    ports = {name: reserve_port(holders) for name in _PORTS}
    options = ports | {"dir": folder, "ip": HOST, "ip.bind": HOST, "s3.config": folder / "s3.json"}
    options |= {"master.telemetry": "false", "s3.port.iceberg": 0, "master.volumeSizeLimitMB": 1024, "volume.max": 60}
    options |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
    command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    server = Daemon(command, pwd.getpwuid(os.getuid()).pw_name, ports["s3.port"], folder / "log", {"HOME": str(folder)})
    try:
        server.start()
        shell = [WEED, "shell", f"-master={HOST}:{ports['master.port']}.{ports['master.port.grpc']}"]

        def has_bucket():
            script = f"s3.bucket.create -name {PUBLIC}\ns3.bucket.create -name {BUCKET}\ns3.bucket.list\n"
            return (
                f" {BUCKET}\t" in subprocess.run(shell, input=script, capture_output=True, text=True, timeout=60).stdout
            )

        wait_until(has_bucket, server.log.read_text, 90)
        yield ports["s3.port"]
    finally:
        server.stop()
        holders.close()


@contextmanager
def shared_server(folder, meeting_place):
    """One server for all the processes that name that place. The one that starts it stays until the last has left."""
    port_file = meeting_place / "s3-port"
    with ExitStack() as held:
        door, users = (held.enter_context((meeting_place / name).open("a")) for name in ("s3-door", "s3-users"))
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(users, fcntl.LOCK_SH)
        if not port_file.exists():
            port_file.write_text(str(held.enter_context(s3_server(folder))))
            held.callback(port_file.unlink)
            held.callback(fcntl.flock, users, fcntl.LOCK_EX)
        port = int(port_file.read_text())
        fcntl.flock(door, fcntl.LOCK_UN)
        yield port


def backend_variables(port):
    """Those that put Pulumi's state in a new folder of the bucket."""
    query = f"endpoint={HOST}:{port}&disableSSL=true&s3ForcePathStyle=true&region=us-east-1"
    return {
        "PULUMI_BACKEND_URL": f"s3://{BUCKET}/{secrets.token_hex(4)}?{query}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Bucket:
    """A new folder of the bucket. The product reaches it through `relay`, and the test directly."""

    def __init__(self, port, relay, folder=None):
        self.relay, folder = relay, folder or secrets.token_hex(4)
        self.endpoint = f"http://{HOST}:{relay.port}"
        self.url = f"s3://{BUCKET}/{folder}?endpoint={self.endpoint}"
        key = {"access_key_id": KEY, "secret_access_key": SECRET}
        self.access = StoreAccess(self.url.partition("?")[0], key | {"endpoint": self.endpoint})
        direct = f"http://{HOST}:{port}"
        client = {"allow_http": True, "proxy_url": direct, "proxy_excludes": HOST}
        self.store = S3Store(BUCKET, prefix=folder, endpoint=direct, region="us-east-1", client_options=client, **key)
        self.public = S3Store(PUBLIC, prefix=folder, endpoint=direct, region="us-east-1", client_options=client, **key)

    def keys(self, pattern="*"):
        return sorted(it["path"] for it in self.store.list().collect() if fnmatchcase(it["path"], pattern))

    def read(self, pattern):
        (key,) = self.keys(pattern)
        return bytes(self.store.get(key).bytes())
