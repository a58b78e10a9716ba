import sys

import pytest

from stoker.tools.doctor.examine import examine
from tests.support import ROOT
from tests.tools.doctor.helpers import AMPLE_SECONDS

# As when an example is run as a script.
sys.path.append(str(ROOT / "examples"))


@pytest.fixture(autouse=True)
def _use_one_thread(one_thread):
    """Every example computes with torch."""


@pytest.fixture
def diagnoses(monkeypatch):
    """The codes of each examination's errors and warnings. A busy machine gets all its time."""
    seen = []

    def doctor(train, val=None):
        report = examine(train, val, seconds=AMPLE_SECONDS)
        seen.append([finding.code for finding in report.findings if finding.severity != "note"])
        return report

    monkeypatch.setattr("stoker.doctor", doctor)
    return seen


@pytest.fixture
def run(capsys):
    """Runs an example's command line, and returns what it printed."""

    def run(example, *arguments):
        example.main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run
