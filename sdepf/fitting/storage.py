"""Fits as JSON files. The format is described in the manual's page on fitting; loading one runs no code from it."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import inner, outer
from ..files import write_atomically

FORMAT, VERSION = "sdepf fit", 2
METHODS = {
    f"{level.__name__.rpartition('.')[2]}.{name}": getattr(level, name)
    for level in (inner, outer)
    for name in level.__all__
    if is_dataclass(getattr(level, name))
}


class FileError(ValueError):
    """A file is not one that this version can load."""


def _index(index: pd.Index) -> dict[str, Any]:
    return {
        "names": list(index.names),
        "levels": [_encoded(index.get_level_values(k).tolist()) for k in range(index.nlevels)],
    }


def _encoded(value: Any) -> Any:
    """Plain JSON. An object has one key, which says what it stands for."""
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"number": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return [_encoded(each) for each in value]
        case Mapping():
            return {"mapping": [[name, _encoded(each)] for name, each in value.items()]}
        case pd.Series():
            return {"series": {"index": _index(value.index), "values": _encoded(value.tolist())}}
        case pd.DataFrame():
            values = [_encoded(each.tolist()) for _, each in value.items()]
            return {"table": {"index": _index(value.index), "columns": _index(value.columns), "values": values}}
    for name, method in METHODS.items():
        if type(value) is method:
            settings = {each.name: getattr(value, each.name) for each in fields(value) if each.compare}
            return {"method": {"name": name, "settings": _encoded(settings)}}
    return None if value is pd.NA else repr(value)  # a method of the user's own is only named


def _labels(index: Mapping[str, Any]) -> pd.Index:
    levels, names = _decoded(index["levels"]), index["names"]
    return pd.MultiIndex.from_arrays(levels, names=names) if len(levels) > 1 else pd.Index(levels[0], name=names[0])


def _decoded(value: Any) -> Any:
    match value:
        case list():
            return [_decoded(each) for each in value]
        case {"number": text}:
            return float(text)
        case {"mapping": pairs}:
            return {name: _decoded(each) for name, each in pairs}
        case {"series": series}:
            return pd.Series(_decoded(series["values"]), _labels(series["index"]))
        case {"table": table}:
            frame = pd.DataFrame(dict(enumerate(_decoded(table["values"]))), _labels(table["index"]))
            return frame.set_axis(_labels(table["columns"]), axis=1)
        case {"method": method}:
            return METHODS[method["name"]](**_decoded(method["settings"]))
    return value


def _checksum(parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def write_parts(path: str | os.PathLike[str], **parts: Any) -> None:
    """Each part is a dataclass, less those of its fields that are parts themselves."""
    content = {
        name: {each.name: _encoded(getattr(part, each.name)) for each in fields(part) if each.name not in parts}
        for name, part in parts.items()
    }
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), "content": content}
    write_atomically(path, json.dumps(document, allow_nan=False).encode() + b"\n")


def read_parts(path: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"{path} is damaged or cut short, or is not a saved fit ({error}). Restore it from a copy, or fit again."
        ) from None
    if not (
        isinstance(document, dict) and document.get("format") == FORMAT and isinstance(document.get("version"), int)
    ):
        raise FileError(f"{path} was not written by fit.save. Give the path of a file that was.")
    if document["version"] > VERSION:
        raise FileError(
            f"{path} has format version {document['version']}, from a newer sdepf; this one reads up to "
            f"{VERSION}. Upgrade sdepf."
        )
    if document.get("sha256") != _checksum(document.get("content")):
        raise FileError(
            f"{path} is damaged or has been edited: its checksum does not match. Restore it from a copy, or fit again."
        )
    return {
        name: {field: _decoded(value) for field, value in part.items()} for name, part in document["content"].items()
    }
