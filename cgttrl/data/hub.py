"""Data sets on the Hugging Face hub, named `hf:owner/name[:config][:split]`."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cgttrl.data.hub_layout import Layout, find_layout, has_every_shard
from cgttrl.errors import InputError
from cgttrl.hub import hub_access, hub_errors
from cgttrl.storage import cache_folder, write_atomically

PREFIX = "hf:"
_USUAL_SPLITS = ("train", "test")
_NAME = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)((?::[^:]+){0,2})")


@dataclass(frozen=True)
class _Listing:
    """What one revision of a data set holds."""

    repository: str
    revision: str
    layout: Layout

    @property
    def folder(self) -> Path:
        return _cached_repository(self.repository) / "snapshots" / self.revision


def pull_dataset(name: str) -> Path:
    """Fetch what `name` needs to serve offline, as a pool and as questions. Return the folder that holds it."""
    repository, choices = _parse(name)
    with hub_access("data set", PREFIX + repository):
        listing = _listing(repository, choices, _USUAL_SPLITS)
        splits = _choose_splits(listing, choices)
        for split in [split for split in _USUAL_SPLITS if split in splits] or splits:
            _fetch(listing, splits[split])
    return listing.folder


def dataset_files(name: str, usual_split: str) -> list[Path]:
    """The files of one split. The hub is asked only for what is not on disk."""
    repository, choices = _parse(name)
    with hub_access("data set", PREFIX + repository):
        listing = _listing(repository, choices, (usual_split,))
        splits = _choose_splits(listing, choices)
        if usual_split not in splits and len(splits) > 1:
            raise _ambiguous(listing, f"has no {usual_split} split")
        return _fetch(listing, splits[usual_split if usual_split in splits else next(iter(splits))])


def _parse(name: str) -> tuple[str, list[str]]:
    parts = _NAME.fullmatch(name)
    if not parts:
        raise InputError(f"{name!r} is not a hub data set's name. Write hf:owner/name, or hf:owner/name:config:split.")
    return parts[1], parts[2].split(":")[1:]


def _choose_splits(listing: _Listing, choices: list[str]) -> dict[str, list[str]]:
    """The splits that the name leaves open. A lone choice may be a config or a split."""
    layout = listing.layout
    if not layout:
        raise InputError(f"hf:{listing.repository} holds no Parquet, JSON, CSV or TSV file. Export it to one of those.")
    if choices and choices[0] in layout:
        config, *choices = choices
    elif len(choices) == 2:
        raise _ambiguous(listing, f"has no config {choices[0]!r}")
    elif usual := [config for config in layout if config in ("default", "main") or len(layout) == 1]:
        config = usual[0]
    else:
        raise _ambiguous(listing, "has several configs")
    if choices and choices[0] not in layout[config]:
        raise _ambiguous(listing, f"has no config or split {choices[0]!r}")
    return {split: layout[config][split] for split in choices or layout[config]}


def _ambiguous(listing: _Listing, problem: str) -> InputError:
    name = f"hf:{listing.repository}"
    choices = [f"{name}:{config}:{split}" for config, splits in listing.layout.items() for split in splits]
    more = f", and {len(choices) - 30} more" if len(choices) > 30 else ""
    return InputError(f"{name} {problem}. Choose one of: {', '.join(choices[:30])}{more}.")


def _listing(repository: str, choices: list[str], usual_splits: tuple[str, ...]) -> _Listing:
    """The hub's listing is remembered: the cache alone cannot tell a split that is absent from one not yet fetched."""
    from huggingface_hub import HfApi

    remembered = cache_folder() / "hub" / f"{repository.replace('/', '--')}.json"
    with suppress(OSError, ValueError, TypeError):
        return _Listing(**json.loads(remembered.read_bytes()))
    if local := _snapshot_listing(repository):
        with suppress(InputError):
            splits = _choose_splits(local, choices)
            needed = choices[-1:] if choices and choices[-1] in splits else usual_splits
            if all(has_every_shard(splits.get(split, [])) for split in needed):
                return local
    try:
        info = HfApi().dataset_info(repository, timeout=20)
    except hub_errors():
        if local and local.layout:
            return local
        raise
    files = [file.rfilename for file in info.siblings or []]
    listing = _Listing(
        repository, str(info.sha), find_layout(files, info.card_data.to_dict() if info.card_data else {})
    )
    with suppress(OSError):
        remembered.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(remembered, json.dumps(vars(listing)).encode())
    return listing


def _cached_repository(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"datasets--{repository.replace('/', '--')}"


def _snapshot_listing(repository: str) -> _Listing | None:
    """What another tool, such as `hf download`, left in the hub's cache."""
    from huggingface_hub import metadata_load

    reference = _cached_repository(repository) / "refs" / "main"
    if not reference.is_file():
        return None
    revision = reference.read_text().strip()
    folder = _cached_repository(repository) / "snapshots" / revision
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    card = metadata_load(folder / "README.md") if "README.md" in files else None
    return _Listing(repository, revision, find_layout(files, card or {}))


def _fetch(listing: _Listing, files: list[str]) -> list[Path]:
    from huggingface_hub import hf_hub_download

    if not has_every_shard(files):
        raise InputError(f"Files of hf:{listing.repository} are missing. Connect, and run `cgttrl pull` on it.")
    for name in files:
        if not (listing.folder / name).is_file():
            hf_hub_download(listing.repository, name, repo_type="dataset", revision=listing.revision)
    return [listing.folder / name for name in files]
