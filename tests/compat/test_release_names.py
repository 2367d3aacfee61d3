"""Every public name of the first release is where it was, and takes the arguments that it took."""

import ast
import importlib
import inspect
import io
import subprocess
import tarfile
from functools import cache

import pytest

from tests.support.sshd import require
from tests.support.world import ROOT

RELEASE = "f195723"
PACKAGES = ("cli", "components", "ladder", "providers", "sandbox")


@cache
def release_modules():
    archive = subprocess.run(["git", "archive", RELEASE, *PACKAGES], cwd=ROOT, capture_output=True)
    require(f"This needs a git clone that has the commit {RELEASE}." if archive.returncode else None)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        sources = {item.name: files.extractfile(item).read() for item in files if item.isfile()}
    return {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): ast.parse(source)
        for name, source in sources.items()
        if name.endswith(".py") and not name.endswith("__main__.py")
    }


def public(body):
    for node in body:
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        name = getattr(node, "name", None) or getattr(targets[0], "id", "_")
        if not name.startswith("_") or name in ("__init__", "__call__"):
            yield name, node


def call_faults(node, today, skip):
    """Every call that the release's signature allowed must bind: with all arguments, or only the required ones."""
    given = node.args
    positional = [argument.arg for argument in given.args][skip:]
    required = positional[: len(positional) - len(given.defaults)]
    keywords = {argument.arg: default for argument, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
    signature = inspect.signature(today)
    try:
        signature.bind(*[None] * skip, *required, **{name: 0 for name, default in keywords.items() if not default})
        bound = signature.bind(*[None] * skip, *positional, **keywords)
    except TypeError as error:
        return [str(error)]
    # An argument that was named with an underscore was never meant to be passed by name.
    return [
        f"{old} is now {name}"
        for name, old in bound.arguments.items()
        if old in positional and old != name and not old.startswith("_")
    ]


def class_faults(node, today):
    fields = {*getattr(today, "model_fields", ()), *getattr(today, "__dataclass_fields__", ())}
    fields |= {name for kind in today.__mro__ for name in inspect.get_annotations(kind)}
    for name, member in public(node.body):
        if name not in fields and not hasattr(today, name):
            yield f"{name} is missing"
        elif isinstance(member, ast.FunctionDef) and not member.decorator_list:
            yield from (f"{name}: {fault}" for fault in call_faults(member, getattr(today, name), skip=1))
    if "__dataclass_fields__" in dir(today):
        old = [name for name, member in public(node.body) if isinstance(member, ast.AnnAssign)]
        if (new := list(inspect.signature(today).parameters)[: len(old)]) != old:
            yield f"its fields were {old}, and are {new}"


def faults_of(module, tree):
    today = importlib.import_module(module)
    for name, node in public(tree.body):
        if not hasattr(today, name):
            yield f"{name} is missing"
        elif isinstance(node, ast.FunctionDef):
            yield from (f"{name}: {fault}" for fault in call_faults(node, getattr(today, name), skip=0))
        elif isinstance(node, ast.ClassDef):
            yield from (f"{name}.{fault}" for fault in class_faults(node, getattr(today, name)))


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_imports_and_takes_the_same_arguments(package):
    modules = {name: tree for name, tree in release_modules().items() if name.partition(".")[0] == package}
    assert len(modules) > 10
    assert [f"{module}: {fault}" for module, tree in modules.items() for fault in faults_of(module, tree)] == []


def test_compat_only_forwards():
    """It has no loop and no error handling, and no branch but to run as a script or to pass over an empty guard."""
    control = (ast.If, ast.For, ast.While, ast.Try, ast.Match, ast.Raise)
    files = [
        path for path in (ROOT / "compat").rglob("*.py") if not path.is_symlink() and path.name != "_forwarding.py"
    ]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, control)]
    assert {ast.unparse(node).splitlines()[0] for node in nodes} == {"if __name__ == '__main__':", "if state.guard:"}
