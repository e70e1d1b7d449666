"""From an agent file's words to Toolberth's."""

from typing import Any

from toolberth import Limits, Preset, Runtime

from ._files import Agent, ToolSettings

USUAL_TOOLS = ("bash", "read", "write", "edit", "glob", "grep", "ls", "todo", "jobs")
TOOL_NAMES = {"list": "ls"}
TODO_ACTIONS = {"todoread": "get", "todowrite": "set"}
ALSO_EDITS = ("write", "append", "move", "delete", "mkdir")
PROVIDERS = {"amazon-bedrock": "bedrock", "ollama-cloud": "ollama"}

Rules = dict[str, dict[str, Any]]


def to_preset(agent: Agent, runtime: Runtime, *, delegates: bool) -> Preset:
    rules = _rules(agent)
    settings = {"temperature": agent.temperature, "top_p": agent.top_p}
    return Preset(
        description=agent.description,
        tools=runtime.defaults.tools or [name for name in USUAL_TOOLS if name in runtime.tools],
        model=_model(agent.model, runtime),
        instructions=agent.prompt,
        limits=_limits(agent, runtime.defaults.limits),
        options={"permissions": rules} if rules else {},
        model_settings=agent.options | {k: v for k, v in settings.items() if v is not None},
        with_tools=["task"] * delegates,
        without_tools=[
            name
            for name in runtime.tools
            if _is_off(name, rules) or (name == "task" and not delegates)
        ],
        tool_settings={
            TOOL_NAMES.get(name.lower(), name.lower()): _settings(each)
            for name, each in agent.tool_settings.items()
        },
    )


def _rules(agent: Agent) -> Rules:
    written: Rules = {name: {"*": "deny"} for name, on in agent.tools.items() if not on}
    rules: Rules = {}
    for name, table in (written | agent.permission).items():
        if action := TODO_ACTIONS.get(name.lower()):
            # Half of the tool is named, so the other half keeps what it had.
            todo = rules.setdefault("todo", {"*": rules.get("*", {}).get("*", "allow")})
            todo[action] = table.get("*", "deny")
        else:
            rules[TOOL_NAMES.get(name.lower(), name.lower())] = table
    # In OpenCode, `edit` stands for every way of changing a file, as `bash` does for running code.
    for name, kin in (("edit", ALSO_EDITS), ("bash", ("run_code",))):
        for each in kin if name in rules else ():
            rules.setdefault(each, rules[name])
    return rules


def _is_off(tool: str, rules: Rules) -> bool:
    tables = [table for name, table in rules.items() if name in (tool, "*")]
    actions: list[str] = []
    for pattern, action in (rule for table in tables for rule in table.items()):
        actions = [action] if pattern == "*" else [*actions, action]
    return set(actions) == {"deny"}


def _model(written: str | None, runtime: Runtime) -> str | None:
    if written is None or written in runtime.model_names or "/" not in written:
        return None if written == "inherit" else written
    provider, _, name = written.partition("/")
    return f"{PROVIDERS.get(provider, provider)}:{name}"


def _limits(agent: Agent, operators: Limits | None) -> Limits | None:
    if agent.steps is None:
        return None
    limits = operators or Limits()
    return limits.model_copy(update={"steps": min(agent.steps, limits.steps or agent.steps)})


def _settings(written: ToolSettings) -> dict[str, Any]:
    settings = written.model_dump(exclude_none=True)
    for name in ("timeout", "max_timeout"):
        if milliseconds := settings.pop(f"{name}_ms", None):
            settings[name] = milliseconds / 1000
    if size := settings.pop("max_response_size", None):
        settings["max_bytes"] = size
    return settings
