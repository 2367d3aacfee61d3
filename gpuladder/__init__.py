"""Gets a GPU machine from a capacity ladder, runs a command there, and brings back its results.

    from gpuladder import Job, Project

    project = Project.open(create=True)
    status = project.submit(Job(name="tune", run="python train.py", gpu="24GB+", linger="10m")).wait()

Each name is loaded when it is first used, so that importing the package costs almost nothing."""

__version__ = "0.1.0"

# Not typing's, whose import would be a quarter of the time of `gpuladder --version`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuladder.api.make import Make
    from gpuladder.api.project import Project, list_intents
    from gpuladder.api.run import Family, Run
    from gpuladder.api.run_files import RunFiles
    from gpuladder.api.ssh_include import ssh_include
    from gpuladder.api.stack import Stack
    from gpuladder.api.timer import Timer
    from gpuladder.core.errors import (
        BootstrapError,
        BurnCapError,
        CloudError,
        CredentialsError,
        GpuladderError,
        GuardError,
        LockedError,
        MachineError,
        NoComputeAvailableError,
        SettingsError,
    )
    from gpuladder.core.events import (
        Event,
        JobChanged,
        LogText,
        Progress,
        RunChanged,
        RungTried,
        StackReaped,
        Started,
        StepFinished,
        StepStarted,
        Transferred,
        Warned,
    )
    from gpuladder.core.history import History, PastRun, Phase, RunDetails
    from gpuladder.core.job import Job
    from gpuladder.core.machine_info import MachineInfo
    from gpuladder.core.make_report import BillingMachine, JobStatus, MakeReport
    from gpuladder.core.pruning import FreedStore, Pruned, PrunedRun, WhyKept
    from gpuladder.core.records import Attempt, GpuUse, Selection
    from gpuladder.core.reports import (
        AccountBurn,
        AllPulled,
        CostReport,
        CostRow,
        DeletedOrphan,
        DoctorCheck,
        DoctorReport,
        IntentInfo,
        Intents,
        ListedMachine,
        ListedNode,
        ListedVolume,
        Listing,
        MachineCheck,
        MachineChecks,
        MachineState,
        MachineStates,
        NewBranch,
        Offer,
        OfferListing,
        Plan,
        PlannedRung,
        Pulled,
        PulledBranch,
        Pushed,
        ReapedStack,
        ReapReport,
        RunStatuses,
        SshInclude,
        Synced,
        TimerStatus,
        VolumeDeleted,
        VolumeListing,
    )
    from gpuladder.core.run_diff import Difference, RunDiff
    from gpuladder.core.run_files import LogMatch, LogMatches, LogWindow, OutputFile, OutputText, RunCurves, RunOutputs
    from gpuladder.core.run_record import EndReason, RunState
    from gpuladder.core.run_status import RunStatus
    from gpuladder.lanes.settings import Settings
    from gpuladder.remote.host import Host
    from gpuladder.remote.openssh import Result

__all__ = [
    "AccountBurn",
    "AllPulled",
    "Attempt",
    "BillingMachine",
    "BootstrapError",
    "BurnCapError",
    "CloudError",
    "CostReport",
    "CostRow",
    "CredentialsError",
    "DeletedOrphan",
    "Difference",
    "DoctorCheck",
    "DoctorReport",
    "EndReason",
    "Event",
    "Family",
    "FreedStore",
    "GpuUse",
    "GpuladderError",
    "GuardError",
    "History",
    "Host",
    "IntentInfo",
    "Intents",
    "Job",
    "JobChanged",
    "JobStatus",
    "ListedMachine",
    "ListedNode",
    "ListedVolume",
    "Listing",
    "LockedError",
    "LogMatch",
    "LogMatches",
    "LogText",
    "LogWindow",
    "MachineCheck",
    "MachineChecks",
    "MachineError",
    "MachineInfo",
    "MachineState",
    "MachineStates",
    "Make",
    "MakeReport",
    "NewBranch",
    "NoComputeAvailableError",
    "Offer",
    "OfferListing",
    "OutputFile",
    "OutputText",
    "PastRun",
    "Phase",
    "Plan",
    "PlannedRung",
    "Progress",
    "Project",
    "Pruned",
    "PrunedRun",
    "Pulled",
    "PulledBranch",
    "Pushed",
    "ReapReport",
    "ReapedStack",
    "Result",
    "Run",
    "RunChanged",
    "RunCurves",
    "RunDetails",
    "RunDiff",
    "RunFiles",
    "RunOutputs",
    "RunState",
    "RunStatus",
    "RunStatuses",
    "RungTried",
    "Selection",
    "Settings",
    "SettingsError",
    "SshInclude",
    "Stack",
    "StackReaped",
    "Started",
    "StepFinished",
    "StepStarted",
    "Synced",
    "Timer",
    "TimerStatus",
    "Transferred",
    "VolumeDeleted",
    "VolumeListing",
    "Warned",
    "WhyKept",
    "list_intents",
    "ssh_include",
]
# Where those are defined. The modules that load fastest come first.
_MODULES = (
    *(
        "core.errors",
        "core.run_record",
        "core.records",
        "core.job",
        "core.make_report",
        "core.history",
        "core.run_diff",
        "core.run_files",
        "core.pruning",
        "core.events",
        "core.machine_info",
        "core.reports",
        "remote.openssh",
    ),
    *(
        "remote.host",
        "lanes.settings",
        "api.ssh_include",
        "api.timer",
        "api.make",
        "api.run",
        "api.run_files",
        "api.stack",
        "api.project",
    ),
)


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module 'gpuladder' has no attribute {name!r}")
    modules = (import_module(f"gpuladder.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
