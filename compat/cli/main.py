"""`cli.main` of the first release."""

from gpuladder.cli.access_commands import ssh, ssh_config
from gpuladder.cli.app import (
    Command,
    DryRun,
    Issue,
    Json,
    Name,
    Suffix,
    Yes,
    app,
)
from gpuladder.cli.main import (
    bootstrap,
    doctor,
    extend,
    health,
    init,
    keys,
    list_machines,
    main,
    provision,
    reap,
    resume,
    sandbox,
    stop,
    terminate,
)

__all__ = [
    "Command",
    "DryRun",
    "Issue",
    "Json",
    "Name",
    "Suffix",
    "Yes",
    "app",
    "bootstrap",
    "doctor",
    "extend",
    "health",
    "init",
    "keys",
    "list_machines",
    "main",
    "provision",
    "reap",
    "resume",
    "sandbox",
    "ssh",
    "ssh_config",
    "stop",
    "terminate",
]


if __name__ == "__main__":
    main()
