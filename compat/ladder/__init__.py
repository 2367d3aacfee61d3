"""The first release's `ladder` package. New code imports `gpuladder`."""
