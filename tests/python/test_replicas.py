"""vllm-router before two replicas, as in docs/replicas.md."""

import contextlib
import socket
import subprocess
import sys

import openai
from server_support import DEADLINE, http_bytes, says, serving, wait_for


@contextlib.contextmanager
def reserved_port():
    """The system gives this port to nobody else, yet a server that names it can listen there."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def routing(urls):
    with reserved_port() as port, reserved_port() as metrics_port:
        flags = {
            "--policy": "cache_aware",
            "--host": "127.0.0.1",
            "--port": port,
            "--prometheus-host": "127.0.0.1",
            "--prometheus-port": metrics_port,
            "--cb-failure-threshold": 3,
            "--worker-startup-check-interval": 1,
        }
        command = [sys.executable, "-m", "vllm_router.launch_router", "--worker-urls", *urls]
        command += [f"{name}={value}" for name, value in flags.items()]
        router = subprocess.Popen(command, stdin=subprocess.DEVNULL, env={})

        def is_listening():
            assert router.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(is_listening)
            yield port
        finally:
            router.kill()
            router.wait()


class Conversation:
    def __init__(self, port, topic):
        url = f"http://127.0.0.1:{port}/v1"
        self.client = openai.OpenAI(base_url=url, api_key="any", max_retries=0, timeout=DEADLINE)
        self.messages = [{"role": "system", "content": topic * 30}]
        self.length = 0

    def turn(self):
        """The replica that answered, and whether it held all of the last turn's prompt."""
        self.messages.append({"role": "user", "content": "Go on"})
        *chunks, last = self.client.chat.completions.create(
            model="any",
            messages=self.messages,
            stream=True,
            stream_options={"include_usage": True},
            **says("greeting"),
        )
        answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert answer == "Hello there, friend"
        self.messages.append({"role": "assistant", "content": answer})
        was_cached = 0 < self.length <= last.usage.prompt_tokens_details.cached_tokens
        self.length = last.usage.prompt_tokens
        return last.model, was_cached


@contextlib.contextmanager
def kept_busy(port, replica, conversation):
    """Continues the conversation for a million tokens, or until the block ends."""
    body = {"messages": [*conversation.messages, {"role": "user", "content": "Go on"}]}
    body |= {"model": "any", "n": 256, "ignore_eos": True}
    headers = "Content-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as client:
        client.sendall(http_bytes("/v1/chat/completions", body, headers=headers))
        wait_for(lambda: replica.metrics()["vllm:num_requests_running"])
        yield
    replica.wait_until_idle()


def test_a_conversation_stays_on_its_replica_and_survives_it(build, scripted_model):
    with contextlib.ExitStack() as stack:
        replicas = {
            name: stack.enter_context(serving(build, scripted_model, "--alias", name))
            for name in ("a", "b")
        }
        port = stack.enter_context(routing([replica.url for replica in replicas.values()]))
        cats, dogs = Conversation(port, "Cats. "), Conversation(port, "Dogs! ")

        # While both are idle, one replica gets every new conversation, and staying shows nothing.
        first, _ = cats.turn()
        with kept_busy(port, replicas[first], cats):
            second, _ = dogs.turn()
        assert second != first
        assert cats.turn()[0] == first  # the long request may have pushed it out of the cache
        for _ in range(3):
            assert [dogs.turn(), cats.turn()] == [(second, True), (first, True)]

        replicas[first].process.terminate()
        replicas[first].process.wait(DEADLINE)
        assert [cats.turn(), cats.turn()] == [(second, False), (second, True)]
        assert dogs.turn() == (second, True)
