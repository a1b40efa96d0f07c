"""`python -m ipy_inductor`."""

import os
import sys

if __name__ == "__main__":
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        # As `ipy-inductor` has it. In the working directory, a project's `secrets.py` would pass for Python's.
        sys.path[0] = os.path.dirname(sys.executable)
    from .cli.command import main

    main()
