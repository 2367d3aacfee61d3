"""The command's entry point. It answers help, the version, completion and plain `ssh` and `sync` without Typer.

Loading Typer alone puts each of them over its speed target, as `make bench ONLY="start ssh"` shows."""

import os
import sys

import gpuladder


def main() -> None:
    words = sys.argv[1:]
    if shell := os.environ.get("_GPULADDER_COMPLETE", "").removeprefix("complete_"):
        if shell in ("bash", "zsh", "fish"):
            from gpuladder.cli.completion import complete

            sys.exit(complete(shell))
    elif words == ["--version"]:
        print(f"gpuladder {gpuladder.__version__}")
        return
    elif words[-1:] == ["--help"]:
        from gpuladder.cli.reference import help_texts

        if text := help_texts().get(" ".join(words[:-1])):
            print(text)
            return
    elif (status := _run_from_cached_address(words)) is not None:
        # Skips the interpreter's clean-up, which would take a tenth of the command's time.
        sys.stdout.flush()
        os._exit(status)
    from gpuladder.local.garbage import collect_garbage_rarely

    collect_garbage_rarely()
    from gpuladder.cli import main as typer_cli

    typer_cli.main()


def _run_from_cached_address(words: list[str]) -> int | None:
    """Runs `ssh NAME [-- COMMAND]` or `sync NAME` at the machine's last known address, and returns the exit status.

    None for any other command, and after a failure: the Typer command then asks the cloud, and reports any error."""
    is_ssh, is_sync = words[:1] == ["ssh"] and words[2:3] in ([], ["--"]), words[:1] == ["sync"] and len(words) == 2
    if len(words) < 2 or not (is_ssh or is_sync):
        return None
    from pathlib import Path

    from gpuladder.core.errors import GpuladderError
    from gpuladder.local.projects import locate_project
    from gpuladder.local.shortcuts import find_shortcut
    from gpuladder.machines.quick import ssh_by, sync_by

    try:
        shortcut = find_shortcut(project, words[1]) if (project := locate_project()) else None
        if is_ssh:
            return ssh_by(shortcut, words[3:])
        if shortcut and (changes := sync_by(shortcut, Path(), force=False)):
            print(changes.text(shortcut.ssh[-1]))
            return 0
    except (GpuladderError, FileNotFoundError):
        pass
    except KeyboardInterrupt:
        return 130
    return None


if __name__ == "__main__":
    main()
