import pytest

from tests.evaluation.rig import CaseSet


@pytest.fixture
def cases(tmp_path):
    return CaseSet(tmp_path / "cases.jsonl")
