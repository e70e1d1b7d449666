"""Asking the permit hooks about a call, and waiting durably for an approval."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

from ._errors import ToolberthError, ToolError, TurnStopped
from ._hookspecs import Permit, PermitRequest
from ._messages import digest
from ._placement import Placed
from ._records import dumps
from ._state import Approval, Data, call_key

if TYPE_CHECKING:
    from ._owner import Owner


async def permit(owner: Owner, placed: Placed, started: Data) -> None:
    """Return if the call may start. Raise `ToolError` to refuse it, `TurnStopped` to wait."""
    answers = _judge(owner, placed, started)
    root = owner.root
    if not (answers or root.state.approvals):
        return
    if denial := next((each for each in answers if each.action == "deny"), None):
        raise ToolError("denied", f"The call was denied. {denial.reason}".strip())
    question = next((each for each in answers if each.action == "ask"), None)
    if question is None and not root.state.approvals:
        return

    # An approval covers one call with exactly this input.
    key = digest(dumps([owner.id, call_key(started), placed.name, started["input"]]))[:32]
    approval = next((each for each in root.state.approvals.values() if each.key == key), None)
    if approval is None and question:
        if started["origin"] == "tool" and owner.runtime.approver is None:
            raise ToolError("denied", "The call needs an approval, and a tool cannot wait for one.")
        request = {name: started[name] for name in ("tool", "environment", "input")}
        request |= {"session": owner.id, "reason": question.reason, "key": key}
        if started["origin"] == "application" and owner is root:
            request |= {"direct": True, "call_key": started.get("key")}
        await owner.recorder.flush()
        event = await root.recorder.commit("approval.requested", request)
        approval = root.state.approvals.get(event.seq)
        if approval is None:
            raise ToolError("denied", "The turn ended before the call was approved.")
    if approval is None:
        return
    if approval.approved is None:
        approval = await _ask_approver(root, approval)
    if approval.approved is None:
        message = f"{placed.name} is waiting for an approval. {approval.reason}".strip()
        if started["origin"] == "tool":
            raise ToolError("denied", message)
        raise TurnStopped("approval_required", message, status="waiting")
    if owner is root:
        started["approval"] = approval.seq
    if not approval.approved:
        raise ToolError("denied", f"The user denied this call. {approval.comment}".strip())


def _judge(owner: Owner, placed: Placed, started: Data) -> list[Permit]:
    judges = owner.runtime.plugins._permits
    if not judges:
        return []
    name = placed.environment
    environment = owner.berths.environment(name) if name else None
    direct = started["origin"] == "application"
    call = placed.name, placed.tool, name, environment, started["input"], direct
    answers: list[Permit] = []
    for each in owner.lineage:
        request = PermitRequest(owner.id, each.state.plan.metadata, each.options, *call)
        for judge in judges:
            try:
                answer = judge(owner.runtime, request)
                if answer is not None and not isinstance(
                    answer, Permit
                ):  # Such as a coroutine or a bare word.
                    raise TypeError(f"a hook gave a {type(answer).__name__}, not a Permit")
            except Exception as error:
                answer = Permit("deny", f"Its rules could not be checked: {error}")
            if answer:
                answers.append(answer)
    return answers


async def _ask_approver(root: Owner, approval: Approval) -> Approval:
    approver = root.runtime.approver
    if approver is None:
        return approval
    async with root.approving:  # One question at a time, as a person needs them.
        approval = root.state.approvals.get(approval.seq, approval)
        if approval.approved is not None:
            return approval
        try:
            answer = approver(approval)
            answer = await answer if inspect.isawaitable(answer) else answer
        except ToolberthError:
            raise
        except Exception as error:
            answer = Permit("deny", f"The approval could not be asked for: {error}")
    if not isinstance(answer, Permit):
        answer = Permit("allow" if answer is True else "deny")
    if answer.action != "ask":
        decide(root, approval.seq, answer.action == "allow", answer.reason)
        await root.recorder.flush()
    return root.state.approvals.get(approval.seq, approval)


def decide(root: Owner, seq: int, approved: bool, comment: str, mail: int | None = None) -> None:
    """Stage a decision. The first one stands; a late one from the inbox is only noted."""
    approval = root.state.approvals.get(seq)
    data = {"request_seq": seq, "approved": approved, "comment": comment}
    if approval and approval.approved is None:
        root.recorder.stage("approval.decided", data, mail=mail)
    elif mail is not None:
        root.recorder.stage("approval.ignored", data, mail=mail)
