"""A repository's address, in whichever form a person gives it."""

import re
from dataclasses import dataclass
from urllib.parse import urljoin, urlsplit


@dataclass(frozen=True)
class Repo:
    # Always HTTP(S) and free of credentials.
    url: str

    @property
    def origin(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_enterprise(self) -> bool:
        return self.host not in ("github.com", "www.github.com")

    def api_url(self, named: str = "") -> str:
        """The URL of the host's API. `named` is used only if it is on that host, since GitHub Actions always sets
        one."""
        host = self.host.removeprefix("www.")
        if urlsplit(named).hostname in (host, f"api.{host}"):
            return named.rstrip("/")
        return f"https://api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{self.origin}/api/v3"

    def sibling(self, address: str) -> str | None:
        """Where a submodule's address leads over HTTPS, if it is on this repository's host."""
        if address.startswith(("./", "../")):
            return urljoin(f"{self.url}/", address)
        if address.startswith(f"{self.origin}/"):
            return address
        ssh = re.fullmatch(r"(?:ssh|git)://(?:[\w.-]+@)?([\w.-]+)(?::\d+)?/(.+)|[\w.-]+@([\w.-]+):/?(.+)", address)
        return f"{self.origin}/{ssh[2] or ssh[4]}" if ssh and (ssh[1] or ssh[3]) == self.host else None

    @property
    def slug(self) -> str:
        """owner/name, as GitHub's API wants it."""
        return "/".join(urlsplit(self.url).path.removesuffix(".git").split("/")[-2:])

    @property
    def name(self) -> str:
        return self.slug.rpartition("/")[2]


def parse_repo(text: str) -> Repo:
    text = text.strip().rstrip("/")
    # An owner's name may be a number, so digits are a port only after ssh://, or where OWNER/NAME follows them.
    if match := re.fullmatch(r"(ssh://)?git@([\w.-]+)(?::\d+/(?(1)|(?=.+/))|[:/])(.+)", text):
        text = f"https://{match[2]}/{match[3]}"
    elif re.fullmatch(r"[\w-]+/[\w.-]+", text):
        text = f"https://github.com/{text}"
    parts = urlsplit(text)
    if "@" in parts.netloc:
        raise ValueError("it must not hold a user or a token; export GITHUB_TOKEN instead")
    if not re.fullmatch(r"https?://[\w.:-]+(/[\w~.-]+)*/\.?\w[\w.-]*", text):
        raise ValueError("write https://HOST/OWNER/NAME, git@HOST:OWNER/NAME or OWNER/NAME")
    if parts.scheme == "http" and parts.hostname not in ("127.0.0.1", "localhost"):
        raise ValueError("use https, since http would send the token in the clear")
    return Repo(text)
