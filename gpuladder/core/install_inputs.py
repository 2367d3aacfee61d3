"""Which files an install depends on, so that a machine repeats it only when one of them has changed.

Where that cannot be told, it depends on all the code. The agent uses this, so it imports only the standard library."""

import posixpath
import re
from collections.abc import Callable, Collection

# Lists of dependencies and what configures their tools, and the sources of compiled extensions.
_ALWAYS = re.compile(
    r"(^|/)((requirements|constraints)([^/]*|/.*)\.(txt|in)|[^/]*[-_]requirements\.txt|(env|conda)[^/]*\.ya?ml"
    r"|pyproject\.toml|setup\.(py|cfg)|MANIFEST\.in|Pipfile|(uv|pixi|poetry|Cargo)\.toml|[^/]*\.lock|\.python-version"
    r"|package(-lock)?\.json|Makefile|CMakeLists\.txt|meson\.build|\.gitmodules"
    r"|[^/]*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs|proto|whl))$"
)
_DECLARES = re.compile(
    r"(requirements|constraints)([^/]*|/.*)\.(txt|in)|[^/]*[-_]requirements\.txt|(env|conda)[^/]*\.ya?ml"
    r"|pyproject\.toml|setup\.(py|cfg)|MANIFEST\.in|Pipfile(\.lock)?|(uv|pixi|poetry)\.(toml|lock)|\.python-version"
)
_LISTS = re.compile(r"(requirements|constraints).*\.(txt|in)$")
# Programs that read only the files that their arguments name, and those above.
_PLAIN_PROGRAMS = {
    *("pip", "pip3", "uv", "conda", "mamba", "micromamba", "pixi", "poetry", "pipenv"),
    *("apt", "apt-get", "curl", "wget"),
    *("hf", "huggingface-cli", "module", "bash", "sh", "source", ".", "export", "unset", "set", "true", "false", ":"),
    *("echo", "printf", "cat", "cp", "mv", "ln", "rm", "mkdir", "touch", "chmod", "tar", "unzip", "gunzip", "sleep"),
    *("test", "[", "[[", "exit", "date", "wc", "tee", "grep", "sed", "fi", "done", "which", "command"),
}
_BEFORE_A_PROGRAM = re.compile(r"sudo|env|time|exec|if|then|elif|else|while|until|do|!|\{|\}|-\w+|\w+=.*")
_INSTALLS_A_PACKAGE = re.compile(r"\b(python[\d.]* -m (pip|venv|ensurepip))\b")
_EDITABLE = re.compile(r"(?<!\S)(-e|--editable)[ =]+\S+")
# `uv run` and its kin start any program, `cd` changes what a name means, and a glob or --no-editable may mean any file.
_READS_ANYTHING = re.compile(
    r"\b(uv|pixi|poetry|pipenv|conda|mamba|micromamba) +run\b|--no-editable|\b(ba)?sh +-\w*c\b"
)
_WORD = re.compile(r"[^\s\"'<>=;|&()`,\[\]]+")


class _ReadsAnythingError(Exception):
    pass


def install_inputs(setup: str, files: Collection[str], read: Callable[[str], str], named: str = "") -> list[str] | None:
    """Those of the code's files that the install depends on, or None if it may be any.

    `setup` is the user's shell line, and `named` the setting `install`. `read` gives a file."""
    found = {path for path in files if _ALWAYS.search(path) or path == named}
    return sorted(found) if _add_what_those_name(setup, files, read, named, found) else None


def environment_files(
    setup: str, files: Collection[str], read: Callable[[str], str], named: str, subfolder: str
) -> set[str]:
    """The lists of dependencies for a command that starts in that folder, and the files that those and `setup` name."""
    folders = {"", *(subfolder.rsplit("/", up)[0] for up in range(subfolder.count("/") + 1))}
    found = {
        path
        for path in files
        if path == named or any(_DECLARES.fullmatch(path.removeprefix(f"{folder}/")) for folder in folders)
    }
    for path in [it for it in found if it.endswith("pyproject.toml")]:
        # A package is not built without these.
        texts = re.findall(r"(?m)^ *(?:readme|license) *=.*?[\"']([^\"']+)", read(path))
        found |= {posixpath.join(posixpath.dirname(path), it) for it in texts} & set(files)
    _add_what_those_name(setup, files, read, named, found)
    return found


def _add_what_those_name(
    setup: str, files: Collection[str], read: Callable[[str], str], named: str, found: set[str]
) -> bool:
    """Returns False if any file at all may be read."""
    try:
        for path in sorted(found):
            if (
                _LISTS.search(path)
                or path.endswith((".yml", ".yaml"))
                or (path == named and path.endswith((".txt", ".in")))
            ):
                # A conda file has pip's lines as the items of a list.
                lines = re.sub(r"""(?m)^ *- +["']?""", "", read(path))
                _add_named(_EDITABLE.sub("", _local_paths_in(lines)), posixpath.dirname(path), files, read, found)
            elif path.endswith(("pyproject.toml", "pixi.toml", "Pipfile")):
                _add_named(_local_sources_in(read(path)), posixpath.dirname(path), files, read, found)
        _add_script(setup, files, read, found)
    except _ReadsAnythingError:
        return False
    return True


def _add_script(script: str, files: Collection[str], read: Callable[[str], str], found: set[str]) -> None:
    script = re.sub(r"(?m)(^|\s)#.*", "", script.replace("\\\n", " "))
    script = _INSTALLS_A_PACKAGE.sub("pip", _EDITABLE.sub("", script))
    if _READS_ANYTHING.search(script):
        raise _ReadsAnythingError
    unquoted = re.sub(r"'[^']*'|\"[^\"$`]*\"|\d?>&\d|&>", " _ ", script)
    for command in re.split(r"[;|&\n()`]", unquoted):
        program = next((word for word in command.split() if not _BEFORE_A_PROGRAM.fullmatch(word)), "")
        is_plain = posixpath.basename(program) in _PLAIN_PROGRAMS or program.endswith(".sh") or program[:1] in '>"'
        if not is_plain or ("*" in command and program not in ("rm", "echo")):
            raise _ReadsAnythingError
    # As a program, the dot is `source`.
    _add_named(re.sub(r"(?m)(^|[;&|])\s*\. ", r"\1 ", script), "", files, read, found)


def _add_named(text: str, folder: str, files: Collection[str], read: Callable[[str], str], found: set[str]) -> None:
    for word in _WORD.findall(text):
        word = re.sub(
            r"^(file:(//)?)?(\$\{?(PWD|PROJECT_ROOT|GPULADDER_CHECKOUT)\}?)?", lambda it: "." * bool(it[3]), word
        )
        for path in {posixpath.normpath(posixpath.join(base, word)) for base in ("", folder) if word}:
            if path == ".":
                raise _ReadsAnythingError
            named = [it for it in files if it == path or it.startswith(f"{path}/")]
            is_new = path in named and path not in found
            found.update(named)
            if is_new and (path.endswith(".sh") or read(path).startswith("#!")):
                _add_script(read(path), files, read, found)
            elif is_new and path.endswith((".txt", ".in")):
                _add_named(_EDITABLE.sub("", _local_paths_in(read(path))), posixpath.dirname(path), files, read, found)


def _local_paths_in(requirements: str) -> str:
    """The lines of a requirements file that name a file or a folder, and no package of an index."""
    lines = (line.partition(" #")[0].strip() for line in requirements.splitlines())
    return "\n".join(
        line for line in lines if re.match(r"-[rcf]|--(requirement|constraint|find)|\.|.*file:|[\w-]+/", line)
    )


def _local_sources_in(pyproject: str) -> str:
    """The paths of packages that a tool copies into the environment, and files that hold its dependencies."""
    copied = (line for line in pyproject.splitlines() if not re.search(r"(editable|develop) *= *true", line))
    pattern = r"\{[^}]*\b(?:path|file) *= *\[? *[\"']([^\"']+)|@ *(file:\S+)"
    return "\n".join("".join(found) for line in copied for found in re.findall(pattern, line))
