"""Write a graph, or the lines around a failure, as a standalone script, and run it."""
