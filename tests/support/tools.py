"""Programs that some tests need, and that pip does not install."""

import os
import shutil

import pytest


def require_tools(*names):
    """Skip the test without them, except in CI."""
    if missing := [name for name in names if not shutil.which(name)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{', '.join(missing)} is not installed")
