import pytest
from toolberth_env_host import Host
from toolberth_testing.workspace import WorkspaceSuite


class TestHost(WorkspaceSuite):
    @pytest.fixture
    def environment(self, tmp_path):
        return Host(root=tmp_path)
