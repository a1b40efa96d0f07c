"""Watch a real call of a compiled graph in the kernel, and have a worker judge its results against eager."""
