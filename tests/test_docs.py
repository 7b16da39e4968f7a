"""The manual's Python snippets run, with a tiny model in place of the real one."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(code.replace("HuggingFaceTB/SmolLM2-360M-Instruct", tiny_model().as_posix()), {})
    assert all((tmp_path / out / "answers.jsonl").exists() for out in re.findall(r'out="(.+?)"', code))
