import pytest

from npusim.host.child import Child
from npusim.host.reference import installed_interpreters
from tests.differential.case import Oracle
from tests.differential.pack import Pack


@pytest.fixture(scope="session")
def make_pack(tmp_path_factory):
    """`make_pack(cases, runs=2)`. All packs share one process for their oracles."""
    child = Child()

    def make_pack(cases, **options):
        pack = Pack(cases, tmp_path_factory.mktemp("pack") / "pack.tflite", child, **options)
        if pack.oracle is not Oracle.NUMPY and pack.oracle.value not in installed_interpreters():
            pytest.skip(f"{pack.oracle.value} is not installed")
        return pack

    yield make_pack
    child.close()
