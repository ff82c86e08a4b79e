"""LangChain's and LlamaIndex's Ollama and OpenAI classes: `make test-frameworks`."""

import contextlib
from typing import Literal

import pytest
from image_parts import b64, picture
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool
from llama_index.embeddings.ollama import OllamaEmbedding
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.ollama import Ollama
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel, ConfigDict
from server_support import CITIES, says, serving, with_sight

GREETING = "Hello there, friend"
TEXTS = ["The sea", "A longer text about a city"]
APIS = pytest.mark.parametrize("api", ["ollama", "openai"])


class Place(BaseModel):
    """A place."""

    model_config = ConfigDict(extra="forbid")
    city: Literal["Lima"]


def weather(city: str) -> str:
    """The weather in a city."""
    return "Rain"


@pytest.fixture(scope="module")
def servers(build, scripted_model, tmp_path_factory):
    """One that greets, one that calls, and one that embeds. They see."""
    model = with_sight(scripted_model, tmp_path_factory.mktemp("seeing"))
    flags = {name: ["-l", f"{min(says(name)['logit_bias'])}+60"] for name in ("greeting", "calls")}
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(serving(build, model, "--reasoning-budget", 0, *own))
            for name, own in (flags | {"embeds": ["--pooling", "mean"]}).items()
        }


def langchain(api, server):
    if api == "ollama":
        return ChatOllama(model="tiny", base_url=server.url, num_ctx=2048, seed=1)
    return ChatOpenAI(model="tiny", base_url=f"{server.url}/v1", api_key="none", seed=1)


def llama_index(api, server):
    if api == "ollama":
        return Ollama(model="tiny", base_url=server.url, additional_kwargs={"seed": 1})
    return OpenAILike(
        model="tiny",
        api_base=f"{server.url}/v1",
        api_key="none",
        is_chat_model=True,
        is_function_calling_model=True,
        should_use_structured_outputs=True,
        additional_kwargs={"seed": 1},
    )


def vectors(server):
    return [
        pytest.approx(row["embedding"], abs=1e-6)
        for row in server.post("/v1/embeddings", {"input": TEXTS})["data"]
    ]


@contextlib.contextmanager
def shown_a_picture(server):
    before = server.metrics()["forerun:images_encoded_total"]
    yield
    assert server.metrics()["forerun:images_encoded_total"] == before + 1


@APIS
def test_langchain_chats(servers, api):
    model = langchain(api, servers["greeting"])
    reply = model.invoke([("system", "Be brief."), ("human", "Hi")])
    assert (reply.content, reply.usage_metadata["output_tokens"]) == (GREETING, 5)
    assert "".join(chunk.content for chunk in model.stream("Hi")) == GREETING


@APIS
def test_langchain_sends_pictures(servers, api):
    def image(*seed):
        return {
            "type": "image",
            "base64": b64(picture([api == "ollama", *seed])),
            "mime_type": "image/png",
        }

    server = servers["greeting"]
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a", "name": "look", "args": {}}],
    }
    for messages in (
        [("human", [image(0), {"type": "text", "text": "Hi"}])],
        ["Hi", call, {"role": "tool", "tool_call_id": "a", "content": [image(1)]}],
    ):
        with shown_a_picture(server):
            assert langchain(api, server).invoke(messages).content == GREETING


def test_langchain_completes(servers):
    assert OllamaLLM(model="tiny", base_url=servers["greeting"].url).invoke("Hi") == GREETING


@APIS
def test_langchain_calls_tools(servers, api):
    model = langchain(api, servers["calls"]).bind_tools([weather])
    called, (first, *rest) = model.invoke("Hi"), model.stream("Hi")
    for reply in (called, sum(rest, first)):
        assert [call["args"] for call in reply.tool_calls] == CITIES
    results = [
        {"role": "tool", "content": "Rain", "tool_call_id": c["id"]} for c in called.tool_calls
    ]
    assert langchain(api, servers["greeting"]).invoke(["Hi", called, *results]).content == GREETING


@APIS
def test_langchain_gets_structured_output(servers, api):
    model = langchain(api, servers["greeting"]).with_structured_output(Place)
    assert model.invoke("Where?") == Place(city="Lima")


@APIS
def test_langchain_embeds(servers, api):
    url = servers["embeds"].url
    if api == "ollama":
        model = OllamaEmbeddings(model="tiny", base_url=url)
    else:  # or it would send the ids of OpenAI's own tokenizer
        model = OpenAIEmbeddings(
            model="tiny", base_url=f"{url}/v1", api_key="none", check_embedding_ctx_length=False
        )
    assert model.embed_documents(TEXTS) == vectors(servers["embeds"])
    assert model.embed_query(TEXTS[0]) == vectors(servers["embeds"])[0]


@APIS
def test_llama_index_chats(servers, api):
    model, messages = llama_index(api, servers["greeting"]), [ChatMessage("Hi")]
    assert model.chat(messages).message.content == model.complete("Hi").text == GREETING
    assert "".join(piece.delta for piece in model.stream_chat(messages)) == GREETING
    assert api != "ollama" or model.metadata.context_window == 4096


@APIS
def test_llama_index_sends_pictures(servers, api):
    image = ImageBlock(image=picture([api == "ollama", 2], form="JPEG"))
    message = ChatMessage(blocks=[image, TextBlock(text="Hi")])
    with shown_a_picture(servers["greeting"]):
        assert llama_index(api, servers["greeting"]).chat([message]).message.content == GREETING


@APIS
def test_llama_index_calls_tools(servers, api):
    model = llama_index(api, servers["calls"])
    fields = {"tools": [FunctionTool.from_defaults(weather)], "allow_parallel_tool_calls": True}
    *_, streamed = model.stream_chat_with_tools(user_msg="Hi", **fields)
    for reply in (model.chat_with_tools(user_msg="Hi", **fields), streamed):
        assert [c.tool_kwargs for c in model.get_tool_calls_from_response(reply)] == CITIES


@APIS
def test_llama_index_gets_structured_output(servers, api):
    model = llama_index(api, servers["greeting"])
    assert model.structured_predict(Place, PromptTemplate("Where?")) == Place(city="Lima")


@APIS
def test_llama_index_embeds(servers, api):
    url = servers["embeds"].url
    if api == "ollama":
        model = OllamaEmbedding("tiny", base_url=url)
    else:
        model = OpenAILikeEmbedding("tiny", api_base=f"{url}/v1", api_key="none")
    assert model.get_text_embedding_batch(TEXTS) == vectors(servers["embeds"])
    assert model.get_query_embedding(TEXTS[0]) == vectors(servers["embeds"])[0]
