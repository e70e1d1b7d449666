"""Models from hosted providers and from any server that speaks one of their protocols."""

from collections.abc import Mapping
from typing import Any

from toolberth import Check, ConfigError, Model, ModelError, Runtime, hookimpl

from ._model import ProviderModel

__all__ = ["ProviderModel"]


@hookimpl(trylast=True)  # A provider that no other plugin knows is a mistake to report.
def toolberth_model(settings: Mapping[str, Any]) -> Model:
    return ProviderModel(**settings)


@hookimpl
async def toolberth_checks(runtime: Runtime) -> list[Check]:
    """Look for each configured model's key and SDK, without making a request."""
    checks = []
    default = runtime.defaults.model
    for name in dict.fromkeys(filter(None, [default, *runtime.model_names])):
        try:
            if isinstance(model := runtime.model(name), ProviderModel):
                await model._connected()
                checks.append(Check(f"model {name}", True, model.name))
        except (ConfigError, ModelError) as error:
            checks.append(Check(f"model {name}", False, str(error), required=name == default))
    return checks
