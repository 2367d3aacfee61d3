"""`ladder.intents` of the first release."""

import ladder.gpus  # noqa: F401
from gpuladder.core.gpus import Gpus
from gpuladder.core.intents import TRANSLATIONS
from gpuladder.core.intents import general_gpus as on_runpod
from gpuladder.core.intents import translation_error as translation_fault
from gpuladder.lanes.gcp.settings import GCP_INTENTS as INTENTS
from gpuladder.lanes.gcp.settings import GcpIntent as Intent

__all__ = ["INTENTS", "TRANSLATIONS", "Gpus", "Intent", "on_runpod", "translation_fault"]
