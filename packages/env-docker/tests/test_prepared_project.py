import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples/prepared_project/main.py"


@pytest.mark.slow
def test_the_example_uses_a_dependency_that_only_its_image_has(tmp_path):
    assert importlib.util.find_spec("roman") is None
    argv = [sys.executable, EXAMPLE, os.environ["TOOLBERTH_TEST_IMAGE_PROJECT"]]
    printed = subprocess.check_output(argv, env={**os.environ, "XDG_DATA_HOME": str(tmp_path)})
    assert json.loads(printed) == {"year": 1994, "numeral": "MCMXCIV"}
