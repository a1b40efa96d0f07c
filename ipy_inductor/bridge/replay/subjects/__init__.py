"""What can be replayed, smallest first: a part of a graph, a graph, a call, a cell, a script."""
