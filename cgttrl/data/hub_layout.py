"""Which files of a hub data set make up which config and split."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from cgttrl.data.files import TABLE_FORMATS, file_format

Layout = dict[str, dict[str, list[str]]]  # config -> split -> files

_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")
_SHARD = re.compile(r"-\d+-of-(\d+)")
_NOT_DATA = ("dataset_infos.json", "dataset_info.json", "dataset_dict.json", "state.json", "config.json")


def find_layout(files: Sequence[str], card: Mapping[str, Any]) -> Layout:
    """Follow the `configs` of the data set's card, or else the files' names."""
    tables = sorted(
        name for name in files if file_format(name) in TABLE_FORMATS and PurePosixPath(name).name not in _NOT_DATA
    )
    layout: Layout = {}
    for config in card.get("configs") or []:
        if isinstance(config, dict) and config.get("data_files"):
            layout[str(config.get("config_name", "default"))] = _declared_splits(config["data_files"], tables)
    return layout or _guessed_layout(tables)


def has_every_shard(files: Sequence[str]) -> bool:
    return bool(files) and all(int(shard[1]) <= len(files) for name in files if (shard := _SHARD.search(name)))


def _declared_splits(data_files: Any, tables: list[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for entry in _as_list(data_files):
        split, paths = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        patterns = [path.removeprefix("./").replace("**/", "*") for path in _as_list(paths)]
        matching = [name for name in tables if any(fnmatchcase(name, pattern) for pattern in patterns)]
        splits.setdefault(str(split), []).extend(matching)
    return splits


def _guessed_layout(tables: list[str]) -> Layout:
    layout: Layout = {}
    for name in tables:
        path = PurePosixPath(name)
        split = _SPLIT.search(path.name.lower()) or _SPLIT.search(name.lower())
        folders = [folder for folder in path.parts[:-1] if folder != "data" and not _SPLIT.fullmatch(folder)]
        # Files that name no split may be unrelated tables, so each stands alone.
        config = "/".join(folders) or ("default" if split else _SHARD.split(path.name)[0].partition(".")[0])
        layout.setdefault(config, {}).setdefault(split[1] if split else "train", []).append(name)
    return {config: {split: _one_format(names) for split, names in splits.items()} for config, splits in layout.items()}


def _one_format(names: list[str]) -> list[str]:
    """Some sets hold the same rows in several formats."""
    best = min(map(file_format, names), key=TABLE_FORMATS.index)
    return [name for name in names if file_format(name) == best]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
