"""A bundle: the export that an app ships or downloads. It is only ever read."""

from dataclasses import dataclass, replace
from pathlib import Path

from cgttrl.adapter import Adapter
from cgttrl.errors import InputError
from cgttrl.export_folder import Export
from cgttrl.model_files import BUNDLE_FORMAT, ModelFiles
from cgttrl.retrieval import Pool
from cgttrl.settings import Settings

_MOST_STEP_SIZE = 4  # a step's training cannot be resumed partway, and Android allows background work ten minutes


class BundleError(InputError):
    """The bundle is missing, damaged, or of another version."""


@dataclass(frozen=True)
class Bundle:
    export: Export
    files: ModelFiles
    pool: Pool

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        export = Export(folder)
        try:
            if (kind := export.manifest.get("format")) != BUNDLE_FORMAT:
                raise InputError(f"{folder / 'cgttrl.json'} is for the format {kind}. Export with --format android.")
            export.check_sums()
            # Under the original's name, so that the app may move the folder.
            return cls(export, ModelFiles(**export.manifest["model"], folder=folder), export.pool)
        except (InputError, OSError) as error:
            raise BundleError(str(error)) from error

    @property
    def seal(self) -> str:
        """It differs between any two bundles."""
        return self.export.manifest["seal"]

    def adapter(self) -> Adapter:
        return Adapter.load(self.files.folder / "adapter")

    @property
    def training(self) -> Settings:
        """The exported run's settings, as far as they suit work that nobody watches."""
        given = self.export.settings
        if type(given) is not Settings:  # a curriculum's, which needs a corpus
            given = Settings(max_tokens=given.max_tokens, rank=given.rank)
        examples = Settings.examples if given.distil else given.examples  # an export tells only how to ask
        return replace(
            given, examples=examples, step_size=min(given.step_size, _MOST_STEP_SIZE), guard=True, control=None
        )
