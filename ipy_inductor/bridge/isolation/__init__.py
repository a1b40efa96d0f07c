"""The kernel's side of sending work to a worker."""
