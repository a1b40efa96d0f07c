"""Processes that run jobs for the kernel and may die doing so. Knows nothing of graphs or of torch."""
