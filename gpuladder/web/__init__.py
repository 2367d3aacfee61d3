"""`gpuladder ui`: a page on this computer. It is a client of the API, and static/ has what the browser runs."""
