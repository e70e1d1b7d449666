import pytest
from acme_shell import Shell
from toolberth_testing.workspace import WorkspaceSuite


class TestShell(WorkspaceSuite):
    @pytest.fixture
    def environment(self, tmp_path):
        return Shell(root=tmp_path)
