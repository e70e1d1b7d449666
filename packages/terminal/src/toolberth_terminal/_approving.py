"""What a person is shown before they approve a call."""

from toolberth import Approval, Session, ToolberthError

from ._showing import preview


async def describe_approval(session: Session, approval: Approval) -> str:
    """The call's whole input. A write is compared with the file that it would replace."""
    path, current = approval.input.get("path"), None
    if approval.tool.startswith("write") and approval.environment and isinstance(path, str):
        try:
            content: bytes = await session.workspace(approval.environment).download(path)
            current = content.decode(errors="replace")
        except ToolberthError:
            current = None
    return preview(approval.input, current)
