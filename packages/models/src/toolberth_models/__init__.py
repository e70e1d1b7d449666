"""Models from hosted providers and from any server that speaks one of their protocols."""

from collections.abc import Mapping
from typing import Any

from toolberth import Model, hookimpl

from ._model import ProviderModel
from ._providers import PROVIDERS

__all__ = ["ProviderModel"]


@hookimpl
def toolberth_model(settings: Mapping[str, Any]) -> Model | None:
    return ProviderModel(**settings) if settings.get("provider") in PROVIDERS else None
