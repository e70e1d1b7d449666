import pytest
from toolberth_loop_codex import Codex
from toolberth_testing.loops import LoopConformance


@pytest.mark.slow
class TestCodex(LoopConformance):
    loop = Codex()
