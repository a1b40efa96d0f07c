"""`--check` and `Report.check`: compare compiled graphs with eager, and explain a difference."""
