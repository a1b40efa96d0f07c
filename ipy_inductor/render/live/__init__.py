"""A report under a cell, which changes while the cell runs and answers its buttons."""
