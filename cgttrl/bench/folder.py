"""A benchmark's folder: every sample that it has drawn, its runs, and its latest results."""

import json
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from cgttrl.errors import InputError
from cgttrl.storage import claim_folder, data_folder, digest

FORMAT_VERSION = 1


class BenchFolder:
    """Entries are found by all that they depend on, so any benchmarks may share a folder, even at the same time."""

    def __init__(self, path: Path | None) -> None:
        self.path = path or data_folder() / "bench"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"
        self._database = self.path / f"samples.v{FORMAT_VERSION}.sqlite"

    def create(self) -> None:
        is_other = self.path.exists() and not self._database.exists()
        if is_other and not (self.path.is_dir() and not any(self.path.iterdir())):
            raise InputError(
                f"{self.path} is not empty and is not a benchmark, so it was left alone. Use another --out."
            )
        claim_folder(self.path)
        self._execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT)", [()])

    def run(self, arm: str, conditions: Any) -> Path:
        return self.path / "runs" / f"{arm}-{digest(conditions)[:12]}"

    def get(self, key: str) -> Any:
        rows = self._execute("SELECT value FROM entries WHERE key = ?", [(key,)])
        return json.loads(rows[0][0]) if rows else None

    def put(self, entries: Mapping[str, Any]) -> None:
        self._execute("REPLACE INTO entries VALUES (?, ?)", [(key, json.dumps(v)) for key, v in entries.items()])

    def _execute(self, statement: str, rows: list[tuple[str, ...]]) -> list[Any]:
        """All the rows in one transaction."""
        try:
            with closing(sqlite3.connect(self._database, timeout=60)) as database, database:
                return [found for row in rows for found in database.execute(statement, row)]
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self._database} cannot be used ({error}). Use another --out.") from error
