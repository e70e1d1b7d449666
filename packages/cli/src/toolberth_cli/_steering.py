"""The commands that change a session's course or end it."""

from argparse import ArgumentParser, Namespace

from toolberth import Runtime, Session, SessionBusy
from toolberth_terminal import call_line

from ._main import Run
from ._output import say


def approve(parser: ArgumentParser) -> Run:
    return _deciding(parser, approved=True)


def deny(parser: ArgumentParser) -> Run:
    parser.add_argument("--reason", default="", help="what the model is told")
    return _deciding(parser, approved=False)


def _deciding(parser: ArgumentParser, *, approved: bool) -> Run:
    parser.add_argument("id")
    parser.add_argument("--request", type=int, metavar="N", help="only this request, not all")

    async def command(runtime: Runtime, args: Namespace) -> int:
        session = await _own_or_read(runtime, args.id)
        chosen = [each for each in session.approvals if args.request in (None, each.seq)]
        if approved:
            await session.approve(args.request)
        else:
            await session.deny(args.request, reason=args.reason)
        for each in chosen:
            line = call_line(each.tool, each.environment, each.input)
            say(f"{'Approved' if approved else 'Denied'}: {line}")
        return 0

    return command


async def _own_or_read(runtime: Runtime, id: str) -> Session:
    """A reader's requests go through the inbox, to whoever owns the session."""
    try:
        return await runtime.open_session(id)
    except SessionBusy:
        return await runtime.open_session(id, readonly=True)


def interrupt(parser: ArgumentParser) -> Run:
    parser.add_argument("id")

    async def command(runtime: Runtime, args: Namespace) -> int:
        # Through the inbox, so that opening the session stops its commands and does not wait.
        await (await runtime.open_session(args.id, readonly=True)).interrupt()
        await _own_or_read(runtime, args.id)
        return 0

    return command


def reset(parser: ArgumentParser) -> Run:
    parser.add_argument("id")
    parser.add_argument("environment")

    async def command(runtime: Runtime, args: Namespace) -> int:
        await (await runtime.open_session(args.id)).environments.reset(args.environment)
        say(f"Reset {args.environment}.")
        return 0

    return command


def end(parser: ArgumentParser) -> Run:
    parser.add_argument("id")

    async def command(runtime: Runtime, args: Namespace) -> int:
        await (await runtime.open_session(args.id)).end()
        say(f"Ended {args.id}.")
        return 0

    return command


def delete(parser: ArgumentParser) -> Run:
    parser.add_argument("ids", nargs="+", metavar="id")

    async def command(runtime: Runtime, args: Namespace) -> int:
        for id in args.ids:
            await runtime.delete_session(id)
            say(f"Deleted {id}.")
        return 0

    return command
