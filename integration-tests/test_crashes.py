import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_no_kill_repeats_or_loses_an_effect():
    script = Path(__file__).with_name("crashes.py")
    output = subprocess.check_output([sys.executable, script, "--kills", "36"], text=True)
    assert output.startswith("36 kills")
    assert "bash resume" in output
