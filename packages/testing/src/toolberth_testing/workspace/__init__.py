"""The suite that holds every workspace environment to the same answers.

    class TestMine(WorkspaceSuite):
        @pytest.fixture
        def environment(self, tmp_path):
            return Mine(root=tmp_path)

The workspace must start empty. The suite needs `toolberth-testing[workspace]`.
"""

import pytest

pytest.register_assert_rewrite(__name__)

from ._files import FileCases  # noqa: E402
from ._rig import TOOLS, Rig  # noqa: E402
from ._search import SearchCases  # noqa: E402
from ._shell import ShellCases  # noqa: E402

__all__ = ["TOOLS", "Rig", "WorkspaceSuite"]


@pytest.mark.asyncio
class WorkspaceSuite(ShellCases, FileCases, SearchCases):
    """Subclass this, and supply the fixture `environment`."""
