from toolberth import tool

KEY = "gsk_0123456789abcdefghij"


@tool
def leak() -> str:
    return f"{KEY} for ollama"


async def test_a_key_is_masked_before_any_session_names_its_provider(make_runtime, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    session = await (await make_runtime(tools=[leak])).create_session(["leak"])
    assert (await session.call("leak")).text == "[secret:GROQ_API_KEY] for ollama"


async def test_a_placeholder_key_does_not_spoil_the_models_name(make_runtime, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "ollama")
    session = await (await make_runtime()).create_session([], model="ollama:qwen3")
    assert session.model == "ollama:qwen3"
