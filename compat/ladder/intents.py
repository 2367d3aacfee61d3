"""`ladder.intents` of the first release."""

from gpuladder.core.intents import INTENTS, TRANSLATIONS, Gpus, Intent, on_runpod, translation_fault

__all__ = ["INTENTS", "TRANSLATIONS", "Gpus", "Intent", "on_runpod", "translation_fault"]
