"""The routes that embed and rerank, through the official clients. The models' arithmetic is held
to transformers elsewhere, so here the command is the reference."""

import base64
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import ollama
import openai
import pytest
from huggingface_hub import snapshot_download
from server_support import HI, http_bytes, read_events, serving, wait_for

PASSAGES = [
    "Bread rises because yeast turns sugar into gas.",
    "The lighthouse on Skarv Island was painted green in 1987.",
    "Skarv Island has a colony of puffins, and a ferry calls there on Mondays.",
    "Åse's café sells 茶 and waffles 🧇.",
    "Lighthouses once burned whale oil.",
]
QUESTION = "What colour is the lighthouse on Skarv Island?"
LONG = "word " * 600
EMBED = {"model": "embedder"}
RERANK = {"model": "reranker", "query": QUESTION}


@pytest.fixture(scope="module")
def models(tmp_path_factory, smol135_q8_0, scripted_model):
    folder = tmp_path_factory.mktemp("models")
    for name, repo in (
        ("embedder", "sentence-transformers/all-MiniLM-L6-v2"),
        ("reranker", "cross-encoder/ms-marco-MiniLM-L6-v2"),
    ):
        source = snapshot_download(repo, allow_patterns=["*.json", "model.safetensors"])
        (folder / name).symlink_to(Path(source))
    (folder / "chat.gguf").symlink_to(smol135_q8_0)
    (folder / "tiny").symlink_to(scripted_model)
    return folder


@pytest.fixture(scope="module")
def server(build, models, tmp_path_factory):
    empty = str(tmp_path_factory.mktemp("empty"))
    env = dict.fromkeys(("HF_HUB_CACHE", "OLLAMA_MODELS", "XDG_CACHE_HOME"), empty)
    with serving(build, None, "--models-dir", models, env=env) as server:
        yield server


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0) as client:
        yield client


def by_command(build, model, texts, *flags):
    command = [build / "forerun", "embed", "-m", model, "-t", "1", *flags]
    lines = subprocess.check_output(command, input="\n".join(texts), text=True).splitlines()
    return np.float32([json.loads(line) for line in lines])


@pytest.fixture(scope="module")
def vectors(build, models):
    return by_command(build, models / "embedder", PASSAGES)


def same(found, expected):
    return np.array_equal(np.float32(found), expected)


def embed(server, texts, **fields):
    reply = server.post("/v1/embeddings", EMBED | {"input": texts} | fields)
    return np.float32([item["embedding"] for item in reply["data"]])


def test_a_question_is_answered_by_embedding_reranking_and_chat(server, client):
    found = client.embeddings.create(model="embedder", input=[QUESTION, *PASSAGES])
    question, *passages = (np.array(item.embedding) for item in found.data)
    near = [PASSAGES[i] for i in np.argsort(np.dot(passages, question))[-3:]]
    (best,) = server.post("/v1/rerank", RERANK | {"documents": near, "top_n": 1})["results"]
    assert near[best["index"]] == PASSAGES[1]
    messages = [{"role": "user", "content": f"{near[best['index']]}\n\n{QUESTION}"}]
    options = {"temperature": 0, "num_predict": 32}
    answer = ollama.Client(server.url).chat("chat", messages, options=options)
    assert "green" in answer.message.content.lower()


def test_openai(server, client, vectors):
    for form in ({}, {"encoding_format": "float"}):  # the client's own choice is base64
        reply = client.embeddings.create(input=PASSAGES, **EMBED, **form)
        assert same([item.embedding for item in reply.data], vectors)
        assert [item.index for item in reply.data] == list(range(len(PASSAGES)))
    raw = server.post("/v1/embeddings", EMBED | {"input": PASSAGES[0], "encoding_format": "base64"})
    assert base64.b64decode(raw["data"][0]["embedding"]) == vectors[0].tobytes()

    bodies = (EMBED | {"content": text, "add_special": True} for text in PASSAGES)
    ids = [server.post("/tokenize", body)["tokens"] for body in bodies]
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids))
    assert same(embed(server, ids), vectors) and same(embed(server, ids[0]), vectors[:1])
    assert "warnings" not in server.post("/v1/embeddings", EMBED | {"input": ids})
    # The first is "Hello world" as LangChain sends it.
    for bare in ([9906, 1917], ids[0][1:], ids[0][:-1], ids[0][:1]):
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            client.embeddings.create(input=[ids[0], bare], **EMBED)
        (item,) = server.post("/embedding", EMBED | {"input": bare})
        assert "special tokens" in item["warnings"][0]

    (short,) = client.embeddings.create(input=PASSAGES[0], dimensions=7, **EMBED).data
    assert np.allclose(short.embedding, vectors[0, :7] / np.linalg.norm(vectors[0, :7]), atol=1e-6)


def test_ollama(server, vectors):
    client = ollama.Client(server.url)
    reply = client.embed("embedder:latest", PASSAGES, keep_alive="1h")
    assert same(reply.embeddings, vectors) and reply.model == "embedder:latest"
    assert reply.total_duration > reply.load_duration and reply.prompt_eval_count > 50
    assert len(client.embed("embedder", "a", dimensions=5).embeddings[0]) == 5
    raw = np.array(client.embeddings("embedder", PASSAGES[0]).embedding)
    assert np.linalg.norm(raw) > 2 and np.allclose(raw / np.linalg.norm(raw), vectors[0], atol=1e-6)
    assert client.embed("embedder", []).embeddings == client.embeddings("embedder").embedding == []
    with pytest.raises(ollama.ResponseError, match="embedder") as refusal:
        client.embed("embeder", "a")
    assert refusal.value.status_code == 404


def test_nothing_is_cut_unless_asked(server, client):
    how = 'input 2 has 602 tokens.* 256.*"truncate": true'
    with pytest.raises(ollama.ResponseError, match=how):
        ollama.Client(server.url).embed("embedder", ["a", LONG])
    with pytest.raises(openai.BadRequestError, match=how) as refusal:
        client.embeddings.create(input=["a", LONG], **EMBED)
    assert refusal.value.code == "context_length_exceeded"
    reply = ollama.Client(server.url).embed("embedder", LONG, truncate=True)
    assert reply.prompt_eval_count == 256 and same(reply.embeddings, embed(server, "word " * 254))
    assert (
        '"truncate"' in server.post("/rerank", RERANK | {"texts": [LONG]}, 400)["error"]["message"]
    )
    assert len(server.post("/rerank", RERANK | {"texts": [LONG], "truncate": True})) == 1


def test_llama_servers_own_route(server, vectors):
    for path, key in (
        ("/embedding", "content"),
        ("/embeddings", "input"),
        ("/v1/embeddings", "content"),
    ):
        reply = server.post(path, EMBED | {key: PASSAGES[:2]})
        assert [item["index"] for item in reply] == [0, 1]
        assert same([item["embedding"] for item in reply], vectors[:2, None])
    (raw,) = embed(server, PASSAGES[0], embd_normalize=-1)
    lengths = {0: abs(raw).max() / 32760, 1: abs(raw).sum(), 3: np.linalg.norm(raw, 3)}
    for norm, length in lengths.items():
        assert np.allclose(embed(server, PASSAGES[0], embd_normalize=norm), raw / length, rtol=1e-5)


def test_reranking(build, models, server):
    scores = by_command(build, models / "reranker", PASSAGES, "--query", QUESTION)
    order = np.argsort(-scores).tolist()
    documents = [{"text": PASSAGES[0]}, *PASSAGES[1:]]
    for path in ("/rerank", "/reranking", "/v1/rerank", "/v1/reranking"):
        reply = server.post(path, RERANK | {"documents": documents})
        assert [result["index"] for result in reply["results"]] == order
        assert same([result["relevance_score"] for result in reply["results"]], scores[order])
        assert reply["usage"]["total_tokens"] > 100 and reply["model"] == "reranker"
    body = RERANK | {"documents": documents, "return_documents": True, "top_n": 99}
    results = server.post("/rerank", body)["results"]
    assert [result["document"]["text"] for result in results] == [PASSAGES[i] for i in order]

    body = RERANK | {"texts": PASSAGES, "return_text": True, "raw_scores": False, "top_n": 1}
    chance = pytest.approx(1 / (1 + np.exp(-scores[1])))
    assert server.post("/rerank", body) == [{"index": 1, "score": chance, "text": PASSAGES[1]}]
    ties = server.post("/rerank", RERANK | {"texts": ["a"] * 3})
    assert [result["index"] for result in ties] == [0, 1, 2]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/embeddings", EMBED, 400, "input is missing"),
        ("/v1/embeddings", EMBED | {"input": []}, 400, "must not be empty"),
        ("/v1/embeddings", EMBED | {"input": [[]]}, 400, "input 1 is empty"),
        ("/v1/embeddings", EMBED | {"input": ["a", None]}, 400, "input[1]: expected a text"),
        ("/v1/embeddings", EMBED | {"input": [1, 10**5]}, 400, "tiktoken"),
        ("/v1/embeddings", EMBED | {"input": [""] * 16385}, 400, "limit of 16384"),
        ("/v1/embeddings", EMBED | {"input": "a", "dimensions": 385}, 400, "1 to 384"),
        ("/v1/embeddings", EMBED | {"input": "a", "encoding_format": "int8"}, 400, "base64"),
        ("/v1/embeddings", EMBED | {"input": "a", "prompt_name": "x"}, 400, "no prompt named"),
        ("/v1/embeddings", {"model": "reranker", "input": "a"}, 400, "is a reranker"),
        ("/v1/embeddings", {"model": "tiny", "input": "a"}, 501, "--pooling"),
        ("/api/embed", EMBED | {"prompt": "a"}, 400, "takes input"),
        ("/api/embeddings", EMBED | {"input": "a"}, 400, "/api/embed"),
        ("/rerank", RERANK | EMBED | {"documents": ["a"]}, 400, "cannot rerank"),
        ("/rerank", RERANK | {"query": None, "documents": ["a"]}, 400, "query is missing"),
        ("/rerank", RERANK | {"documents": ["a", 1]}, 400, "documents[1]"),
        ("/rerank", RERANK | {"documents": [{"text": "a", "image": "b"}]}, 400, "only text"),
        ("/rerank", RERANK | {"documents": ["a"], "texts": ["b"]}, 400, "not both"),
        ("/rerank", RERANK | {"documents": ["a"], "top_n": -1}, 400, "top_n"),
    ],
)
def test_refusals(server, path, body, status, words):
    assert words in json.dumps(server.post(path, body, status))


def test_a_large_request_holds_nobody_up_and_ends_with_its_client(server, vectors):
    embed(server, "loads it")
    large = http_bytes("/v1/embeddings", EMBED | {"input": ["word " * 100] * 16384})
    with server.connect(large):
        wait_for(lambda: "llamacpp:requests_processing 1" in server.get("/metrics?model=embedder"))
        with ThreadPoolExecutor(len(PASSAGES)) as pool:
            found = np.concatenate(list(pool.map(lambda text: embed(server, text), PASSAGES)))
        assert same(found, vectors)
        body = {"model": "tiny", "messages": HI, "max_tokens": 2, "stream": True}
        with server.open("POST", "/v1/chat/completions", body) as response:
            assert list(read_events(response))[-1] == "[DONE]"
    server.wait_for_metric("forerun:http_requests_in_flight", 0)
    read = re.search(
        r"(?m)^llamacpp:prompt_tokens_total (.+)", server.get("/metrics?model=embedder")
    )
    assert 0 < float(read[1]) < 100 * 16384


def test_llama_servers_flags_and_keys(build, models, vectors):
    with serving(build, models / "embedder", "--embeddings", "--api-key", "k") as server:
        for path in ("/v1/embeddings", "/embedding", "/rerank", "/api/embed", "/api/embeddings"):
            server.post(path, {"input": "a"}, 401)
        reply = ollama.Client(server.url, headers={"Authorization": "Bearer k"}).embed(
            "any", PASSAGES
        )
        assert same(reply.embeddings, vectors)
    with serving(build, models / "reranker", "--reranking", "--embedding") as server:
        assert server.post("/rerank", RERANK | {"texts": PASSAGES})[0]["index"] == 1
    with serving(build, models / "tiny", "--embedding", "--pooling", "none") as server:
        reply = server.post("/embedding", {"content": ["abc", "ab"]})
        assert [np.shape(item["embedding"]) for item in reply] == [(3, 64), (2, 64)]
        assert reply[0]["embedding"][:2] == reply[1]["embedding"]
        assert (
            "/embedding" in server.post("/v1/embeddings", {"input": "a"}, 400)["error"]["message"]
        )


def test_ids_of_a_model_without_special_tokens(build, scripted_model):
    with serving(build, scripted_model, "--pooling", "mean") as server:
        assert "tiktoken" in server.post("/v1/embeddings", {"input": [97]}, 400)["error"]["message"]
        by_ids, by_text = (server.post("/embedding", {"input": given}) for given in ([97], "a"))
        assert by_ids == by_text
