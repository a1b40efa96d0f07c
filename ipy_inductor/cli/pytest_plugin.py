"""`pytest --inductor-compile`. Every run of pytest loads this, so without that flag it only declares flags."""

from __future__ import annotations

import re

import pytest

from . import flags

PREFIX = flags.PYTESTS_PREFIX


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ipy_inductor", "torch.compile under ipy_inductor")
    group.addoption(
        "--inductor-compile",
        action="store_true",
        help="run Inductor in a worker process, and show a short report for a test that fails to compile",
    )
    flags.add_all(group.addoption, PREFIX)


def pytest_configure(config: pytest.Config) -> None:
    values = vars(config.option)
    if not values["inductor_compile"]:
        if given := flags.given(values, PREFIX):
            raise pytest.UsageError(f"{given} needs --inductor-compile")
        return
    from ipy_inductor.bridge.recording import logs

    from .pytest_hooks import Hooks

    try:
        wanted = flags.read(values, PREFIX)
        if wanted.options.logs:
            logs.parse_spec(wanted.options.logs)
    except ValueError as error:
        raise pytest.UsageError(re.sub("^|(?<= )--(?=[a-z])", "--inductor-", str(error))) from None
    config.pluginmanager.register(Hooks(wanted, config), "ipy_inductor hooks")
