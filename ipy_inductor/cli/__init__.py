"""Front ends without a notebook: the command, and the pytest plugin."""
