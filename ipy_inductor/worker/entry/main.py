"""Entry point of the supervisor and of spawned workers.

It is run by path, from a folder of its own, so that nothing can shadow the standard library before
`sys.path` has been made the kernel's.
"""

import json
import sys

if __name__ == "__main__":
    settings = json.load(sys.stdin)
    sys.path[:] = settings["path"]
    from ipy_inductor.worker import supervisor

    supervisor.main(sys.argv[1], supervisor.Settings(**settings))
