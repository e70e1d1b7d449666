from toolberth import hookimpl, tool


@tool(recovery="repeat", read_only=True)
def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


@hookimpl
def toolberth_tools():
    return [count_words]
