"""More repositories on the sandbox's git server, made with real git."""

import subprocess
import zipfile

from sandbox.credentials import GITHUB_TOKEN

SAMPLE = "research/sample"


class Repos:
    def __init__(self, box):
        self.box = box
        self.env = box.env | {"GIT_CONFIG_GLOBAL": str(box.root / "authors-gitconfig")}
        origin = box.url.replace("://", f"://x:{GITHUB_TOKEN}@")
        (box.root / "authors-gitconfig").write_text(
            f"[user]\nname = author\nemail = author@example.invalid\n[init]\ndefaultBranch = main\n"
            f'[url "{origin}/"]\ninsteadOf = {box.url}/\ninsteadOf = git@127.0.0.1:\n'
            "insteadOf = ssh://git@127.0.0.1:2222/\n[advice]\ndetachedHead = false\n"
        )

    def url(self, name):
        return f"{self.box.url}/git/{name}.git"

    def bare(self, name):
        return self.box.root / "git" / f"{name}.git"

    def clone(self, name=SAMPLE):
        """The author's own checkout. The repository is made if it is not there."""
        folder = self.box.root / "authors" / name
        if not self.bare(name).exists():
            self.sh(f"git init -q --bare '{self.bare(name)}'", self.box.root)
            self.sh(
                "git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true", self.bare(name)
            )
        if not folder.exists():
            self.sh(f"git clone -q {self.url(name)} '{folder}'", self.box.root)
        return folder

    def push(self, line, name=SAMPLE):
        """Runs a shell line in that checkout, commits and pushes what it changed, and returns the commit."""
        script = (
            f"{line}\ngit add -A; git commit -qm change --allow-empty; git push -qf origin HEAD; git rev-parse HEAD"
        )
        return self.sh(script, self.clone(name)).split()[-1]

    def publish(self, name):
        (self.bare(name) / "git-daemon-export-ok").touch()

    def sh(self, script, folder):
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


def with_lfs(name, content):
    """A shell line that adds a file under Git LFS."""
    return f"git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null; printf {content} >{name}"


def write_wheel(folder, name, version="1.0"):
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return path.name


def write_package(folder, name):
    """A package with a build backend of its own, since a sandbox's machine has no index to get one from."""
    (folder / "backend.py").write_text(
        "import shutil\n"
        "def build_wheel(directory, *_, **__):\n"
        f"    return shutil.copy({write_wheel(folder, name)!r}, directory).rpartition('/')[2]\n"
        "build_editable = build_wheel\n"
    )
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
