"""Split a test's cases between the default run and `make test-slow`."""

import pytest


def slow_except(values, *default):
    return [pytest.param(value, marks=() if value in default else pytest.mark.slow) for value in values]


def slow_for(values, *slow):
    return [pytest.param(value, marks=pytest.mark.slow if value in slow else ()) for value in values]
