"""The commands that reach a machine itself."""

import sys
from typing import Annotated

import typer

import gpuladder
from gpuladder.cli.app import Command, Issue, Json, Name, Suffix, on_stack, open_project, output, stack_name


def add_to(app: typer.Typer) -> None:
    app.command()(sync)
    app.command()(push)
    app.command()(ssh)
    app.command("ssh-config")(ssh_config)


def sync(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    force: Annotated[bool, typer.Option("--force", help="Also over edits that were made on the machine.")] = False,
    as_json: Json = False,
) -> None:
    """Make a machine's code equal to this checkout, edits and all."""
    on_stack(lambda stack: stack.sync(force=force), (name, issue, suffix), as_json)


def push(
    name: Annotated[str, typer.Argument(metavar="NAME", hidden=True)],
    source: Annotated[str, typer.Argument(metavar="SOURCE", hidden=True)],
    path: Annotated[str | None, typer.Argument(metavar="[PATH]", hidden=True)] = None,
    force: Annotated[bool, typer.Option("--force", help="Also over other files that are there.")] = False,
    as_json: Json = False,
) -> None:
    """Put data on a machine that is up. Only what it lacks is sent.

    SOURCE is a file, a folder, or an s3, gs, https, hf or run:// address. It goes to PATH, or else by its own name."""
    on_stack(lambda stack: stack.push(source, path, force=force), (name, None, None), as_json)


def ssh(
    name: Name = None,
    command: Command = None,
    issue: Issue = None,
    suffix: Suffix = None,
    forwards: Annotated[
        list[str] | None, typer.Option("-L", "--forward", metavar="PORT", help="Such as 8888, or 9999:localhost:8888.")
    ] = None,
    terminal: Annotated[bool, typer.Option("-t", "--tty", help="Give the command a terminal.")] = False,
    node: Annotated[
        int | None, typer.Option(metavar="N", help="Which node of a group; the head, 0, unless told.")
    ] = None,
) -> None:
    """Open a shell in the checkout, or run a command there. One word is a shell line."""
    # With --issue, the command's first word has been taken for NAME.
    name, words = (None, [name, *(command or [])]) if name and issue else (name, command or [])
    stack = stack_name(name, issue, suffix)
    project = open_project(output())
    sys.exit(project.stack(stack).ssh(*words, forwards=forwards or (), terminal=terminal, node=node))


def ssh_config(install: Annotated[bool, typer.Option("--install", help="Add it to ~/.ssh/config.")] = False) -> None:
    """Print the Include line that makes plain `ssh epm-NAME` work."""
    output().show(lambda: gpuladder.ssh_include(install=install))
