"""Import a search's packages in the process that its workers are forked from."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType

import torch

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points, variables
from ipy_inductor.bridge.carry.imports import Imports
from ipy_inductor.bridge.carry.process import ProcessState
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.worker.messages import Preparation


@dataclasses.dataclass
class ImportAhead(Preparation):
    """Under the conditions in which a worker would, since packages read them as they are imported."""

    packages: frozenset[str]
    variables: dict[str, str]
    directory: str
    path: list[str]
    uses_gpu: bool
    modules: list[str]

    @classmethod
    def of(cls, imports: Imports, process: ProcessState, uses_gpu: bool) -> ImportAhead:
        return cls(
            imports.packages, process.variables, process.directory, process.path, uses_gpu, imports.modules()
        )

    def covers(self, other: Preparation) -> bool:
        if not (isinstance(other, ImportAhead) and other.packages <= self.packages):
            return False
        return dataclasses.replace(other, packages=self.packages, modules=self.modules) == self

    def perform(self) -> None:
        variables.set_job_variables(self.variables)
        os.chdir(self.directory)
        sys.path[:] = self.path
        with contextlib.ExitStack() as stack:
            stack.enter_context(Patch(patch_points.LOAD_SOURCE, _refuse_users_code).applied())
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            if not self.uses_gpu:
                stack.enter_context(Patch(patch_points.CUDA_IS_AVAILABLE, lambda _: False).applied())
            for name in self.modules:
                with contextlib.suppress(
                    Exception
                ):  # a worker that needs it meets the same error, and says so
                    importlib.import_module(name)

    def suits_a_fork(self) -> bool:
        # A CUDA build with no driver marks every fork as bad, which matters only to a job that needs a GPU.
        return not (self.uses_gpu and torch.cuda._is_in_bad_fork())


def _refuse_users_code(
    original: Callable[[SourceFileLoader, str], CodeType], loader: SourceFileLoader, name: str
) -> CodeType:
    """Nothing confines it here. The workers then import for themselves."""
    if user_code.is_user(loader.get_filename(name)):
        raise SystemExit(f"{name} is not installed")
    return original(loader, name)
