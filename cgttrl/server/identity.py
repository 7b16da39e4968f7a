"""Telling whether a client and a server mean the same model, though the client may not have its weights."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from cgttrl.model_files import fingerprint, gguf_source, locate_model, read_json, weight_files
from cgttrl.storage import digest


def model_name(folder: Path) -> str:
    """Without the path, which is no business of the other side."""
    return _hub_name(folder) or (gguf_source(folder) or folder).name


def model_facts(folder: Path) -> dict[str, str]:
    """Those that can be known here."""
    facts = {"configuration": digest(read_json(folder / "config.json"))}
    if (tokenizer := folder / "tokenizer.json").exists():
        facts["tokenizer"] = sha256(tokenizer.read_bytes()).hexdigest()
    if source := gguf_source(folder):
        facts["weights"] = locate_model(source).revision
    elif all(file.exists() for file in weight_files(folder)):
        facts["weights"] = fingerprint(folder)
    if name := _hub_name(folder):
        facts["name"] = name.lower()
    return facts


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    return [fact for fact, value in ours.items() if theirs.get(fact, value) != value]


def _hub_name(folder: Path) -> str | None:
    """The hub's cache keeps a model in models--OWNER--NAME/snapshots/REVISION."""
    kind, *name = folder.parent.parent.name.split("--")
    return "/".join(name) if kind == "models" else None
