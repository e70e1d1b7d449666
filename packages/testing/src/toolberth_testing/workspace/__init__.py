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
from ._history import HistoryCases  # noqa: E402
from ._rig import TOOLS, Rig  # noqa: E402
from ._search import SearchCases  # noqa: E402
from ._shell import ShellCases  # noqa: E402

__all__ = ["TOOLS", "Rig", "WorkspaceSuite"]


class WorkspaceSuite(ShellCases, FileCases, SearchCases, HistoryCases):
    """Subclass this, and supply the fixture `environment`.

    To share one slow environment among the cases, override the fixture `box` (a `Rig`) and give
    the class the keyword `loop_scope="class"`.
    """

    def __init_subclass__(cls, loop_scope: str = "function") -> None:
        if WorkspaceSuite in cls.__bases__:
            pytest.mark.asyncio(loop_scope=loop_scope)(cls)
