"""Whose code a file holds does not depend on the links that lead to it."""

import json
import os
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from support.commands import python

from ipy_inductor import user_code

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="making a link needs a privilege")


@pytest.mark.parametrize(
    ("module", "is_it"),
    [(json, user_code.is_runtime), (torch, user_code.is_torch), (user_code, user_code.is_ours)],
)
def test_a_file_through_a_link_to_its_folder(tmp_path, module, is_it):
    file = Path(module.__file__)
    (tmp_path / "link").symlink_to(file.parent)
    linked = os.fspath(tmp_path / "link" / file.name)
    assert (is_it(linked), user_code.is_user(linked)) == (True, False)


def test_an_installed_file_that_is_a_link(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "stored.py").touch()
    (tmp_path / "site-packages" / "library.py").symlink_to(tmp_path / "stored.py")
    assert user_code.is_installed(os.fspath(tmp_path / "site-packages" / "library.py"))
    assert user_code.is_user(os.fspath(tmp_path / "stored.py"))


def test_a_prefix_that_is_a_link_as_homebrews_is(tmp_path):
    (tmp_path / "opt").symlink_to(sys.base_prefix)
    program = (
        f"import sys; sys.base_prefix = sys.base_exec_prefix = {os.fspath(tmp_path / 'opt')!r}\n"
        "sys.modules.pop('sysconfig', None)\n"
        "import json, sysconfig\n"
        "from ipy_inductor.user_code import is_user\n"
        "print(json.__file__.startswith(sysconfig.get_path('stdlib')), is_user(json.__file__))"
    )
    assert python("-c", program, cwd=tmp_path).stdout == "False False\n"


def test_a_launcher_is_not_the_users():
    assert not user_code.is_user(os.path.join(sysconfig.get_path("scripts"), "pytest"))


def test_what_pip_put_into_a_folder_on_the_path_is_installed(tmp_path, monkeypatch):
    (tmp_path / "shelf-1.0.dist-info").mkdir()
    (tmp_path / "shelf-1.0.dist-info" / "RECORD").write_text("shelf/layers.py,sha256=0,1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert not user_code.is_user(str(tmp_path / "shelf" / "layers.py"))
    assert user_code.is_user(str(tmp_path / "train.py"))
