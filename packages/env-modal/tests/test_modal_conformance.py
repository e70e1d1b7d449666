import pytest
from toolberth_env_modal import Modal
from toolberth_testing.workspace import WorkspaceSuite

pytestmark = pytest.mark.slow


class TestThroughTheRealSDK(WorkspaceSuite):
    @pytest.fixture
    def environment(self, stand_in):
        return Modal()
