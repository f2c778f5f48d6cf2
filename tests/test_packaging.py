"""Would a wheel hold everything? An editable install hides what it would leave out."""

import tomllib

from tests.support.paths import ROOT

SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_package_is_listed():
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("npusim/**/*.py")}
    assert set(SETUP["packages"]) == found | {"npusim.configs"}


def test_every_data_file_is_listed():
    for folder in ROOT / "npusim", ROOT / "configs":
        data = {path for path in folder.rglob("*.*") if path.suffix not in (".py", ".pyc")}
        shipped = {path for pattern in SETUP["package-data"]["*"] for path in folder.glob(pattern)}
        assert data - shipped == set()
