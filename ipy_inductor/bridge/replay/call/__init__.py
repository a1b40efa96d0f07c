"""Make a whole call again in a worker: the user's own Python, with every graph that comes of it."""
