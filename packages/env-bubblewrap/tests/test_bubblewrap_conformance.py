import pytest
from toolberth_env_bubblewrap import Bubblewrap
from toolberth_testing.workspace import WorkspaceSuite

pytestmark = pytest.mark.slow


class TestBubblewrap(WorkspaceSuite):
    @pytest.fixture
    def environment(self, tmp_path):
        return Bubblewrap(root=tmp_path)
