"""These tests need ExecuTorch and PyTorch, so `make executorch` runs them in an environment of their own."""

import pytest
import torch

from tests.cli.conftest import cli  # noqa: F401


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield
