"""Compile and run a captured graph again in a worker, beside eager: what the remedies are built on."""
