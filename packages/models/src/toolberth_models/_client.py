"""One attempt at a provider, through pydantic-ai's direct interface."""

import asyncio
import os
from typing import Any, cast

from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings as RequestSettings
from pydantic_ai.tools import ToolDefinition
from toolberth import ModelError, ModelRequest, ModelResponse

from ._catalog import cost
from ._settings import ModelSettings
from ._translate import from_provider, to_provider

# The first match names the failure: (exception, code, whether another attempt may succeed).
FAILURES: list[tuple[type[Exception], str, bool]] = [
    (exceptions.ModelContextWindowExceededError, "context_overflow", False),
    (exceptions.ModelAuthenticationError, "authentication", False),
    (exceptions.ModelQuotaExceededError, "quota", False),
    (exceptions.ModelRateLimitError, "rate_limit", True),
    (exceptions.ModelConnectionError, "connection", True),
    (exceptions.ModelRequestRejectedError, "rejected", False),
    (exceptions.ContentFilterError, "rejected", False),
    (exceptions.UserError, "rejected", False),
]


class Client:
    def __init__(self, settings: ModelSettings, key: str | None) -> None:
        self._settings = settings
        try:
            self._model = infer_model(
                f"{settings.provider}:{settings.name}", lambda _: _provider(settings, key)
            )
        except exceptions.UserError as error:
            raise ModelError("misconfigured", str(error)) from error

    async def answer(self, request: ModelRequest) -> ModelResponse:
        history = await to_provider(request, vision=self._settings.vision)
        try:
            # One deadline for the whole answer: a stream of pings resets an SDK's own timeout.
            async with asyncio.timeout(self._settings.timeout):
                response = from_provider(await self._stream(request, history))
        except TimeoutError:
            message = f"{self._settings.name} did not finish within {self._settings.timeout:g} s."
            raise ModelError("timeout", message, retryable=True) from None
        except Exception as error:  # Some SDKs' own exceptions get past pydantic-ai.
            raise self._failure(error) from error
        usage = response.usage.model_copy(update={"cost": cost(self._settings, response.usage)})
        return response.model_copy(update={"usage": usage})

    async def close(self) -> None:
        # Leaving the model's context closes the connections that it opened.
        async with self._model:
            pass

    async def _stream(
        self, request: ModelRequest, history: list[messages.ModelMessage]
    ) -> messages.ModelResponse:
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.input_schema,
                    strict=False,
                )
                for tool in request.tools
            ],
            instruction_parts=[messages.InstructionPart(request.instructions)]
            if request.instructions
            else None,
        )
        async with model_request_stream(
            self._model,
            history,
            model_settings=self._options(request),
            model_request_parameters=parameters,
        ) as stream:
            async for event in stream:
                _forward(event, request)
            response = stream.get()
        if not _is_whole(response):
            raise exceptions.UnexpectedModelBehavior("The stream ended before the answer did.")
        return response

    def _options(self, request: ModelRequest) -> RequestSettings:
        # Caching a request that will not be continued only costs more.
        options: dict[str, Any] = {"cache": request.purpose == "step"}
        if "max_retries" not in self._model.unsupported_settings:
            options["max_retries"] = 0  # Loops retry, so that each attempt is journaled.
        if limit := request.max_output_tokens or self._settings.max_output_tokens:
            options["max_tokens"] = limit
        return cast(RequestSettings, {**options, **self._settings.options, **request.settings})

    def _failure(self, error: Exception) -> ModelError:
        code, retryable = next(
            ((code, again) for kind, code, again in FAILURES if isinstance(error, kind)),
            ("provider_error", True),
        )
        detail = str(error)
        if not isinstance(error, exceptions.AgentRunError) and error.__context__:
            detail = str(error.__context__)  # It was raised while a first error was being read.
        if isinstance(error, exceptions.ModelHTTPError):
            detail = f"HTTP {error.status_code}: {_explanation(error.body)}"
            if code == "provider_error":
                retryable = error.status_code >= 500 or error.status_code in (408, 409)
        where = self._settings.base_url or self._settings.provider
        message = f"{self._settings.name} at {where}: {' '.join(detail.split())[:1000]}"
        wait = getattr(error, "retry_after", None)
        return ModelError(code, message, retryable=retryable, retry_after=wait)


def _provider(settings: ModelSettings, key: str | None) -> Provider[Any]:
    make: Any = infer_provider_class(settings.provider)
    url = settings.base_url
    if settings.provider == "azure":
        provider = make(api_key=key, azure_endpoint=url)
    elif settings.provider == "bedrock":
        provider = make(api_key=key, base_url=url)
        # boto has no setting for one request's retries.
        provider.client.meta.events.unregister(
            "needs-retry.bedrock-runtime", unique_id="retry-config-bedrock-runtime"
        )
    else:
        if settings.provider == "ollama":
            url = url or os.environ.get("OLLAMA_BASE_URL", "http://localhost:11434/v1")
        # Without a key of some kind, an SDK would look for one in the environment.
        provider = make(api_key=key or "none", base_url=url)
    return cast(Provider[Any], provider)


def _is_whole(response: messages.ModelResponse) -> bool:
    """A connection that is closed cleanly, but early, raises nothing."""
    if response.finish_reason == "error":
        return False
    # On the Chat wire pydantic-ai makes up a missing reason. There the counts come last.
    said_why = "finish_reason" in (response.provider_details or {})
    return said_why or bool(response.finish_reason and response.usage.output_tokens)


def _forward(event: object, request: ModelRequest) -> None:
    match event:
        case messages.PartStartEvent(part=messages.TextPart(content=text)) if text:
            request.on_delta("text", text)
        case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)) if text:
            request.on_delta("text", text)
        case messages.PartStartEvent(part=messages.ThinkingPart(content=text)) if text:
            request.on_delta("reasoning", text)
        case messages.PartDeltaEvent(delta=messages.ThinkingPartDelta() as delta):
            if delta.content_delta:
                request.on_delta("reasoning", delta.content_delta)


def _explanation(body: object) -> str:
    """The sentence in a provider's error body, without the JSON around it."""
    while isinstance(body, dict) and (inner := body.get("message") or body.get("error")):
        body = inner
    return str(body)
