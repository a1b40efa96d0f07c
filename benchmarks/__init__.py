"""Speed and memory, in real kernels. `make bench` runs all of it."""
