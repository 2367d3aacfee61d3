"""The first release's `cli` package. New code imports `gpuladder`."""
