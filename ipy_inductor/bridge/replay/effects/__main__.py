"""Run a script confined, in a process of its own. The arguments are a scratch folder and the script."""

import runpy
import sys

from ipy_inductor.worker.serve import keep_temporary_files_in

from . import confine

_, folder, *sys.argv = sys.argv
keep_temporary_files_in(folder)
confine(folder)
runpy.run_path(sys.argv[0], run_name="__main__")
