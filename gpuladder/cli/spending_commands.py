"""The commands for what machines would cost and have cost, and for network volumes."""

from typing import Annotated

import typer

from gpuladder.cli.app import (
    ContainerDiskGb,
    Cpus,
    Gpu,
    GpuCount,
    GpuType,
    Intent,
    Issue,
    Json,
    MaxPrice,
    MemoryGb,
    MinComputeCapability,
    Name,
    Nodes,
    Order,
    Set,
    Ttl,
    TtlDays,
    Volume,
    VolumeGb,
    Yes,
    on_project,
    on_stack_or_project,
    output,
    wanted_in,
)

volume_app = typer.Typer(
    help="Network volumes, which keep caches between machines.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def add_to(app: typer.Typer) -> None:
    app.command()(offers)
    app.command()(cost)
    app.add_typer(volume_app, name="volume")


def offers(
    name: Name = None,
    issue: Issue = None,
    gpu: Gpu = None,
    nodes: Nodes = None,
    cpus: Cpus = None,
    memory_gb: MemoryGb = None,
    min_compute_capability: MinComputeCapability = None,
    max_price: MaxPrice = None,
    order: Order = None,
    volume: Volume = None,
    intent: Intent = None,
    ttl_days: TtlDays = None,
    ttl: Ttl = None,
    settings: Set = None,
    gpu_type: GpuType = None,
    gpu_count: GpuCount = None,
    volume_gb: VolumeGb = None,
    container_disk_gb: ContainerDiskGb = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask the clouds, whatever is cached.")] = False,
    as_json: Json = False,
) -> None:
    """Show what would be tried, in order, with prices and stock. With NAME, by that stack's settings."""
    wanted = wanted_in(locals())
    on_stack_or_project(
        lambda target: target.offers(refresh=refresh, **wanted), (name, issue, None), as_json, may_create=True
    )


def cost(
    since: Annotated[str | None, typer.Option(metavar="7d", help="90m, 12h, 7d or a date; unless told, ever.")] = None,
    by: Annotated[str, typer.Option(metavar="WHAT", help="owner, name, lane or day.")] = "name",
    as_json: Json = False,
) -> None:
    """Say what our machines have cost, those that have ended too."""
    on_project(lambda project: project.cost(since=since, by=by), output(as_json))


@volume_app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", hidden=True)],
    size_gb: Annotated[int, typer.Option("--size-gb", "--size", metavar="GB", help="Its size.")] = 100,
    data_center: Annotated[
        str | None,
        typer.Option(
            "--data-center", "--data-centre", metavar="ID", help="Unless told, the one with the most cards in stock."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a volume. It bills until it is deleted."""
    on_project(lambda project: project.create_volume(name, size_gb=size_gb, data_center=data_center), output(as_json))


@volume_app.command("list")
def list_volumes(as_json: Json = False) -> None:
    """List the account's volumes, with their cost."""
    on_project(lambda project: project.volumes(), output(as_json))


@volume_app.command()
def delete(
    name: Annotated[str, typer.Argument(metavar="NAME", hidden=True)],
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete a volume that no machine has, and every file on it. NAME may be its id."""
    from gpuladder.cli.output import asking_unless

    on_project(lambda project: project.delete_volume(name, confirm=asking_unless(yes)), output(as_json))
