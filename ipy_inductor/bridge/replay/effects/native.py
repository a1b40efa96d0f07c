"""Give diverted paths to the well-known functions that open files in native code."""

from __future__ import annotations

import functools
import sys
import urllib.parse
from typing import Any

from ipy_inductor.bridge.patch_points import PatchPoint
from ipy_inductor.bridge.patching import Patch, Patches

from .diversion import Diversion
from .wrapping import Function

# The module, the function, and its path's position and keyword.
_WRITERS = (
    ("torch", "_C.PyTorchFileWriter.__init__", 1, ""),
    ("torch", "_C.ScriptModule.save", 1, "filename"),
    ("torch", "_C.ScriptFunction.save", 1, "filename"),
    ("torch.autograd", "_ProfilerResult.save", 1, ""),
    ("safetensors", "serialize_file", 1, "filename"),
    ("safetensors.torch", "serialize_file", 1, "filename"),
    ("safetensors.numpy", "serialize_file", 1, "filename"),
    ("tokenizers", "Tokenizer.save", 1, "path"),
    ("pyarrow.parquet", "ParquetWriter.__init__", 1, "where"),
    ("cv2", "imwrite", 0, "filename"),
)
_READERS = (
    ("torch", "_C.PyTorchFileReader.__init__", 1, ""),
    ("torch", "_C.import_ir_module", 1, ""),
    ("torch", "_C._aoti.AOTIModelPackageLoader.__init__", 1, ""),
    ("safetensors", "safe_open", 0, "filename"),
    ("safetensors.torch", "safe_open", 0, "filename"),
    ("safetensors.numpy", "safe_open", 0, "filename"),
    ("pyarrow.parquet", "read_table", 0, "source"),
    ("cv2", "imread", 0, "filename"),
)


def divert(diversion: Diversion) -> None:
    """Each from the moment that its module is loaded. One that a release has not got is left out."""
    hooks: dict[tuple[str, str], Function] = {
        (module, name): functools.partial(_with_path, diversion, rows is _WRITERS, position, keyword)
        for rows in (_WRITERS, _READERS)
        for module, name, position, keyword in rows
    }
    for module in ("sqlite3", "sqlite3.dbapi2"):
        hooks[module, "connect"] = functools.partial(_connect, diversion)
    hooks["h5py", "File.__init__"] = functools.partial(_open_hdf5, diversion)
    hooks["torch", "from_file"] = functools.partial(_map_file, diversion)
    if torch := sys.modules.get("torch"):  # it is inherited from a native class, and a patch needs an own one
        torch.UntypedStorage.from_file = staticmethod(torch.UntypedStorage.from_file)
    hooks["torch", "UntypedStorage.from_file"] = functools.partial(_map_file, diversion)
    feature, why = "Diverting a replay's writes", "It opens the file in native code."
    Patches(*(Patch(PatchPoint(*point, feature, why), hook) for point, hook in hooks.items())).acquire()


def _with_path(
    diversion: Diversion,
    write: bool,
    position: int,
    keyword: str,
    original: Function,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if position < len(args):
        args = (*args[:position], diversion.place_of(args[position], write=write), *args[position + 1 :])
    elif keyword in kwargs:
        kwargs[keyword] = diversion.place_of(kwargs[keyword], write=write)
    return original(*args, **kwargs)


def _map_file(
    diversion: Diversion, original: Function, filename: Any, shared: bool = False, *args: Any, **kwargs: Any
) -> Any:
    return original(diversion.place_of(filename, write=bool(shared)), shared, *args, **kwargs)


def _open_hdf5(
    diversion: Diversion, original: Function, file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any
) -> Any:
    return original(file, diversion.place_of(name, write=mode != "r"), mode, *args, **kwargs)


def _connect(diversion: Diversion, original: Function, database: Any, *args: Any, **kwargs: Any) -> Any:
    def divert_database(path: Any) -> Any:
        if path in ("", ":memory:"):
            return path
        for journal in ("-wal", "-journal"):  # these may hold its latest rows
            diversion.place_of(f"{path}{journal}", write=True)
        return diversion.place_of(path, write=True)

    if kwargs.get("uri") and str(database).startswith("file:"):
        uri = urllib.parse.urlsplit(str(database))
        if "mode=memory" not in uri.query:
            path = divert_database(urllib.parse.unquote(uri.path))
            database = f"file:{urllib.parse.quote(path, safe='/:')}?{uri.query}"
    else:
        database = divert_database(database)
    return original(database, *args, **kwargs)
