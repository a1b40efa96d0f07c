"""The process's one pool of workers."""

from ipy_inductor.worker.pool import Pool

from . import variables
from .jobs.preload import preload, warm_up

pool = Pool(preload, warm_up, variables.for_starting)
