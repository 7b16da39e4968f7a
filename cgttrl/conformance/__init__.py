"""What any runtime must do, as pytest classes to inherit from. They need pytest, torch, transformers and peft."""

import pytest

pytest.register_assert_rewrite("cgttrl.conformance.suite", "cgttrl.conformance.reference")

from cgttrl.conformance.reference import Engine  # noqa: E402
from cgttrl.conformance.suite import ExactSuite, Suite  # noqa: E402

__all__ = ["Engine", "ExactSuite", "Suite"]
