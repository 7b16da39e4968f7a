"""Reading run folders of earlier formats. A folder is written in today's format when its run goes on."""

from typing import Any


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["cgttrl_run_format"] == 1:  # every recipe was GRPO, and there was no guard
        manifest["settings"] |= {"distil": False, "guard": False, "control": None}
        manifest["starting adapter"] = {"fingerprint": None}
    return manifest


def upgrade_step(row: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not count the prompts' tokens, so its steps weigh a little less than they should."""
    diagnostics = row["diagnostics"]
    diagnostics.setdefault("weighted_tokens", row["sampled_tokens"] + 2 * row["trained_tokens"])
    diagnostics.setdefault("answered", diagnostics["finished"])
    return row
