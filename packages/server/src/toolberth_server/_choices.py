"""What a client may choose for a session: only what the operator has registered."""

from fnmatch import fnmatchcase

from toolberth import ConfigError, Environment, Limits, Placement, Runtime

from ._kinds import ACTION_TOOLS


def spelled(entry: str | Placement) -> str:
    """A placement as a client names it."""
    if isinstance(entry, str):
        return entry
    tool = entry.tool if isinstance(entry.tool, str) else entry.tool.name
    return entry.name or (f"{tool}@{entry.environment}" if entry.environment else tool)


def is_hidden(entry: str | Placement) -> bool:
    return isinstance(entry, Placement) and entry.hidden


def offered_tools(runtime: Runtime) -> list[str | Placement]:
    """The configured tools; without those, each tool in each registered environment it can use."""
    if runtime.defaults.tools is not None:
        return [each for each in runtime.defaults.tools if not is_hidden(each)]
    offered: list[str | Placement] = []
    for name, tool in runtime.tools.items():
        if name in ACTION_TOOLS:
            continue  # The action API places these, under its own address rules.
        # A bare name would put a tool that needs a workspace on the host.
        offered += [name] * (not tool.needs) or [
            f"{name}@{where}"
            for where, environment in runtime.environments.items()
            if all(map(environment.offers, tool.needs))
        ]
    for where, environment in runtime.environments.items():
        if type(environment).discover is not Environment.discover:
            offered.append(f"*@{where}")
    return offered


def choose_tools(runtime: Runtime, wanted: list[str] | None) -> list[str | Placement] | None:
    if wanted is None:
        return None
    offered = {spelled(each): each for each in offered_tools(runtime)}
    chosen = [each for each in runtime.defaults.tools or () if is_hidden(each)]
    for name in wanted:
        if name in offered:
            chosen.append(offered[name])
        elif _is_brought(runtime, name, [k for k, v in offered.items() if isinstance(v, str)]):
            chosen.append(name)
        else:
            known = ", ".join(offered) or "none"
            raise ConfigError(f'"{name[:200]}" is not offered here. The tools are: {known}.')
    return chosen


def _is_brought(runtime: Runtime, name: str, patterns: list[str]) -> bool:
    tool, _, where = name.rpartition("@")
    hidden = (spelled(each) for each in runtime.defaults.tools or () if is_hidden(each))
    return (
        where in runtime.environments
        and tool not in runtime.tools
        and not set(tool) & set("*?[")
        and name not in hidden
        and any(fnmatchcase(name, pattern) for pattern in patterns)
    )


def offered_models(runtime: Runtime) -> list[str]:
    return list(dict.fromkeys(filter(None, [runtime.defaults.model, *runtime.model_names])))


def choose_model(runtime: Runtime, name: str | None) -> str | None:
    if name is not None and name not in (offered := offered_models(runtime)):
        known = ", ".join(offered) or "none"
        raise ConfigError(f'"{name[:200]}" is not offered here. The models are: {known}.')
    return name


def choose_limits(runtime: Runtime, wanted: Limits | None, agent: str | None) -> Limits | None:
    """A client can lower the operator's limits, and never raise them."""
    if wanted is None:
        return None
    preset = runtime.presets().get(agent) if agent else None
    given = dict((preset and preset.limits) or runtime.defaults.limits or Limits())
    lowest = {name: min(filter(None, (own, given[name])), default=None) for name, own in wanted}
    return Limits(**lowest)
