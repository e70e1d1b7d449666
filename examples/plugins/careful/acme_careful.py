from toolberth import Loop, TurnContext, hookimpl

REVIEW = "Check your work against the request. Mend what is wrong, then give your final answer."


class Careful(Loop):
    """Has the model review its own work before the answer counts."""

    name = "careful"
    reviews: int = 1

    async def run(self, turn: TurnContext) -> str:
        # `run` can be entered again after a crash, so progress is read from the journal.
        done = len([event async for event in turn.events(kind="review_asked")])
        while True:
            response = await turn.step()  # Asks the model, and runs the calls that it makes.
            if response.message.tool_calls:
                continue
            if done >= self.reviews:
                return response.text
            done += 1
            await turn.note(REVIEW)
            await turn.emit("review_asked")


@hookimpl
def toolberth_loops():
    return [Careful]
