"""What runs inside a worker to compile a graph and to try it."""
