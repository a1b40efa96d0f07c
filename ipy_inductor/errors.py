"""What is raised where torch has no exception of its own."""


class InductorCompileError(RuntimeError):
    """Base of the exceptions that this package raises."""


class CompileCrash(InductorCompileError):
    """The process that compiled a graph, or tried its first run, died."""


class CompileTimeout(InductorCompileError):
    """A graph took longer than `--timeout`."""

    seconds = 0.0  # that had really passed on the clock that ran out
    total_seconds = 0.0  # since the work on the graph began


class ResultMismatch(InductorCompileError):
    """`--check` found that compiled code and eager disagree."""


class IsolationError(InductorCompileError):
    """`--isolation require` met a graph that cannot be compiled in a worker."""
