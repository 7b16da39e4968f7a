"""An export's folder, apart from the weights: how its model must be prompted."""

import json
import os
import shutil
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from cgttrl.adapter import Adapter
from cgttrl.chat import Message
from cgttrl.curriculum.settings import stored_settings
from cgttrl.errors import InputError
from cgttrl.model_files import BUNDLE_FORMAT, DESCRIBING_FILES, EXPORT_MANIFEST, ONNX_FORMATS, ModelFiles, read_json
from cgttrl.prompts import Prompter, conversation, instruction
from cgttrl.retrieval import Pool, load_pool
from cgttrl.settings import Settings
from cgttrl.storage import checksum, digest, json_lines, write_atomically

FORMAT_VERSION = 1
_PROMPTING_FILES = ("chat_template.jinja", "tokenizer*")  # if one is cut short or lost, a model may still answer, badly


class Export:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()

    def exists(self) -> bool:
        return (self.folder / EXPORT_MANIFEST).is_file()

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = read_json(self.folder / EXPORT_MANIFEST)
        if (version := manifest.get("cgttrl_export_format")) is None:
            raise InputError(f"{self.folder} is not an export: it has no {EXPORT_MANIFEST} that cgttrl wrote.")
        if version != FORMAT_VERSION:
            raise InputError(f"{self.folder} has export format {version}, not {FORMAT_VERSION}. Upgrade cgttrl.")
        if not {"format", "settings"} <= manifest.keys():
            raise self._damaged(EXPORT_MANIFEST, "is incomplete")
        return manifest

    @property
    def settings(self) -> Settings:
        try:
            return stored_settings(self.manifest["settings"])
        except TypeError as error:
            raise self._damaged(EXPORT_MANIFEST, "has settings that cgttrl did not write") from error

    @cached_property
    def pool(self) -> Pool:
        return load_pool(self.folder / "pool.npz")

    def adapter(self) -> Adapter | None:
        """What `cgttrl.load` must add to the weights in the folder."""
        if (kind := self.manifest["format"]) not in ("merged", *ONNX_FORMATS):
            raise InputError(f"{self.folder} is a {kind} export, which is for other programs. Name its run instead.")
        self.check_sums()
        return None if kind == "merged" else Adapter.load(self.folder / "adapter")

    def check_sums(self) -> None:
        """Name the first file that is not as it was exported."""
        manifest = dict(self.manifest)
        if manifest["format"] == BUNDLE_FORMAT and manifest.pop("seal", None) != digest(manifest):
            raise self._damaged(EXPORT_MANIFEST, "has changed")
        for name, crc in manifest.get("crc32", {}).items():
            if not (self.folder / name).is_file():
                raise self._damaged(name, "is missing")
            if checksum(self.folder / name) != crc:
                raise self._damaged(name, "has changed")

    def messages(self, question: str) -> list[Message]:
        """The chat that asks this question as the model was trained to be asked."""
        settings = self.settings
        examples = [match.example for match in self.pool.search(question, settings.examples)]
        return conversation(question, examples, instruction(settings))

    def write_context(self, model: ModelFiles, prompter: Prompter) -> None:
        for pattern in DESCRIBING_FILES:
            for file in model.folder.glob(pattern):
                shutil.copyfile(file, self.folder / file.name)
        prompter.pool.save(self.folder / "pool.npz")
        if prompter.settings.examples:  # for a program that retrieves them without cgttrl
            examples = (asdict(prompter.pool[index]) for index in range(len(prompter.pool)))
            write_atomically(self.folder / "pool.jsonl", json_lines(examples))

    def write_manifest(self, kind: str, model: ModelFiles, settings: Settings, check: dict[str, Any]) -> None:
        manifest: dict[str, Any] = {
            "cgttrl_export_format": FORMAT_VERSION,
            "format": kind,
            "model": {"name": model.name, "revision": model.revision},
            "instruction": instruction(settings),
            "settings": asdict(settings),
            "check": check,
        }
        patterns = ("**/*",) if kind == BUNDLE_FORMAT else _PROMPTING_FILES  # a bundle travels to phones
        files = sorted(file for pattern in patterns for file in self.folder.glob(pattern) if file.is_file())
        manifest["crc32"] = {file.relative_to(self.folder).as_posix(): checksum(file) for file in files}
        if kind == BUNDLE_FORMAT:
            manifest["seal"] = digest(manifest)
        write_atomically(self.folder / EXPORT_MANIFEST, json.dumps(manifest, indent=2).encode())

    def _damaged(self, name: str, fault: str) -> InputError:
        return InputError(f"The export in {self.folder} is damaged: {name} {fault}. Copy or export it again.")
