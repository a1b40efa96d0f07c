"""The magics, and capturing a cell."""
