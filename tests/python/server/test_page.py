"""The web page, in headless Chromium."""

import contextlib
import http.server
import json
import re
import shutil
import threading
from pathlib import Path

import pytest
from browser import SHIFT, Browser
from image_parts import ONE, b64, picture
from server_support import DEADLINE, HI, read_events, says, serving, wait_for

CHAT = "/v1/chat/completions"
FILES = Path(__file__).resolve().parents[3] / "server" / "page"
NO_THOUGHT = {"thinking_budget_tokens": 0}
LAST = ".assistant:last-child"


@pytest.fixture(scope="module")
def server(build, scripted_model):
    flags = ["-c", 1024, "--alias", "<b>tiny</b>", "--top-k", 33, "--draft-min", 4]
    with serving(build, scripted_model, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as running:
        yield running


@pytest.fixture
def tab(browser):
    """After each test: the page threw nothing, and asked only the server that it came from."""
    with browser.tab() as opened:
        yield opened
        assert opened.events("Runtime.exceptionThrown") == []
        page, *others = (request["url"] for request in requests(opened))
        assert others and [url for url in others if not url.startswith(page)] == []


@pytest.fixture
def page(tab, server):
    visit(tab, server.url)
    return tab


class Relay(http.server.BaseHTTPRequestHandler):
    """Stands before the server and keeps its last stream. It ends a greeting after two tokens:
    with `server.ending`, or if that is None, only when the browser hangs up."""

    def pass_on(self):
        self.server.paths.append(self.path)
        if self.path == "/models/load":
            self.server.may_load.wait(DEADLINE)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        accepts = {"Accept": self.headers["Accept"]}
        with self.server.behind.open(self.command, self.path, body, accepts) as response:
            self.send_response(response.status)
            self.send_header("Content-Type", response.headers["Content-Type"])
            self.end_headers()
            data = response.read()
        if self.path == CHAT:
            self.server.events = list(read_events(data.splitlines(keepends=True)))[:-1]
        if self.path != CHAT or b" there," not in data:
            self.wfile.write(data)
            return
        self.wfile.write(data[: data.index(b"\n\n", data.index(b" there,")) + 2])
        if self.server.ending is None:
            with contextlib.suppress(ConnectionError):
                self.rfile.read(1)
            self.server.hung_up.set()
        else:
            self.wfile.write(self.server.ending)

    do_GET = do_POST = pass_on


class RelayServer(http.server.ThreadingHTTPServer):
    request_queue_size = 64  # a browser opens more connections at once than the default of 5


@contextlib.contextmanager
def relaying(server):
    with RelayServer(("127.0.0.1", 0), Relay) as running:
        running.behind, running.url = server, f"http://127.0.0.1:{running.server_port}"
        running.paths, running.ending, running.hung_up = [], None, threading.Event()
        running.may_load = threading.Event()
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        try:
            yield running
        finally:
            running.may_load.set()
            running.shutdown()


@pytest.fixture
def relay(server):
    with relaying(server) as running:
        yield running


def requests(tab):
    return [event["request"] for event in tab.events("Network.requestWillBeSent")]


def sent(tab):
    return [request["postData"] for request in requests(tab) if request["url"].endswith(CHAT)]


def visit(tab, url=None):
    tab.load(url)
    wait_for(lambda: tab.one("#model") or tab.one("#error"))


def configure(tab, **settings):
    if not tab.shows("#settings"):
        tab.click("#show-settings")
    for name, value in settings.items():
        tab.fill(f"[name={name}]", value if isinstance(value, str) else json.dumps(value))


def send(tab, text="Hi"):
    tab.fill("#prompt", text)
    tab.press("Enter")


def ask(tab, text="Hi"):
    send(tab, text)
    tab.wait_to_show("#send")


def saying(text):
    """The request fields that force an answer."""
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}"} | NO_THOUGHT


def transcript(tab):
    return tab.each(".user, .content")


def test_every_file_is_served_as_it_is_written(server):
    for path in FILES.iterdir():
        assert server.get(f"/{path.name}") == path.read_text("utf-8")
    assert "frame-ancestors 'none'" in server.request("GET", "/")[2]["Content-Security-Policy"]


def test_the_page_can_be_turned_off(build, scripted_model):
    with serving(build, scripted_model, "--no-webui") as server:
        assert [server.request("GET", path)[0] for path in ("/", "/page.js")] == [404, 404]


def test_a_conversation_by_keyboard_with_reasoning_apart(page):
    assert page.one("#model") == "<b>tiny</b>" and not page.shows("#picker")
    configure(page, system="Be brief.", other=says("thought"))
    page.press("Escape")
    assert not page.shows("#settings")
    page.press("Enter")  # nothing to send
    page.type("Two and")
    page.press("Enter", SHIFT)
    page.type("two?")
    page.press("Enter")
    page.wait_to_show("#send")
    assert transcript(page) == ["Two and\ntwo?", "It is four."]
    assert not page.shows(".reasoning p")
    page.click(".reasoning summary")
    assert page.one(".reasoning p", "e.innerText") == "Let me see."

    configure(page, other=says("greeting"))
    ask(page, "Thanks")
    assert json.loads(sent(page)[1])["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Two and\ntwo?"},
        {"role": "assistant", "content": "It is four.", "reasoning_content": "Let me see."},
        {"role": "user", "content": "Thanks"},
    ]
    assert not page.shows(f"{LAST} .reasoning")

    configure(page, other=saying("Again: 5 €"))
    page.click(f"{LAST} .regenerate")
    page.wait_to_show("#send")
    assert transcript(page)[2:] == ["Thanks", "Again: 5 €"]
    assert json.loads(sent(page)[2])["messages"] == json.loads(sent(page)[1])["messages"]


def edit(tab, number, text):
    question = f".question:nth-child({2 * number + 1})"
    tab.click(f"{question} .edit")
    tab.fill(f"{question} textarea", text)
    tab.press("Enter")
    tab.wait_to_show("#send")


def test_editing_the_last_message_replaces_its_exchange(page):
    configure(page, other=says("greeting"))
    ask(page, "Frist")
    page.click(".edit")
    assert page.run("document.activeElement.value") == "Frist" and not page.shows(".user")
    page.type(" thoughts")
    page.press("Escape")
    assert page.shows(".user") and not page.shows(".editor") and len(sent(page)) == 1

    configure(page, other=saying("Better"))
    edit(page, 0, "First <b>")
    assert json.loads(sent(page)[1])["messages"] == [{"role": "user", "content": "First <b>"}]
    visit(page)
    assert transcript(page) == ["First <b>", "Better"]
    assert page.each("#chats .open") == ["First <b>"]


def test_changing_an_earlier_exchange_loses_no_later_one(page):
    for number in "123":
        configure(page, other=saying(f"A{number}"))
        ask(page, f"Q{number}")
    whole, address = transcript(page), page.run("location.href")

    edit(page, 1, "long " * 300)
    assert "prompt is too long" in page.one("#error") and transcript(page) == whole
    assert page.run("[document.activeElement.value, location.href]") == [
        ("long " * 300).strip(),
        address,
    ]
    page.press("Escape")

    configure(page, other=saying("B"))
    edit(page, 1, "Other")
    assert transcript(page) == ["Q1", "A1", "Other", "B"] and page.shows("#notice")
    page.click(".assistant:nth-child(2) .regenerate")
    page.wait_to_show("#send")
    assert transcript(page) == ["Q1", "B"]

    page.click("#show-chats")
    kept = []
    for number in (1, 2, 3):
        page.click(f"#chats li:nth-child({number}) .open")
        kept.append(transcript(page))
    assert kept == [["Q1", "B"], ["Q1", "A1", "Other", "B"], whole]


def test_chats_and_settings_are_kept(page):
    configure(page, temperature="0.25", other=says("greeting"))
    ask(page, "First")
    page.click("#new-chat")
    page.wait_to_show("#welcome")
    ask(page, "Second")
    visit(page)
    assert transcript(page) == ["Second", "Hello there, friend"]
    assert page.one("[name=temperature]", "e.value") == "0.25"

    page.click("#show-chats")
    assert sorted(page.each("#chats .open")) == ["First", "Second"]
    page.click("#chats .open[title=First]")
    assert transcript(page) == ["First", "Hello there, friend"]
    for agrees, left in ((False, ["First", "Second"]), (True, ["Second"])):
        page.run(f"confirm = () => {json.dumps(agrees)}")
        page.click("#chats [title=First] + .delete")
        assert sorted(page.each("#chats .open")) == left
    assert transcript(page) == []


def test_a_chat_saved_in_format_1_opens(page, server):
    answer = {"role": "assistant", "reasoning": [["Hm", None]], "finish": "stop", "isJson": False}
    answer["content"] = [["Hello ", None], ["you", "ngram"]]
    chat = {"id": "old", "changed": 1, "messages": [{"role": "user", "text": "Hi"}, answer]}
    page.run(f"localStorage['forerun.1.chat.old'] = {json.dumps(json.dumps(chat))}")
    page.run("localStorage['forerun.1.chat.damaged'] = '{'")
    visit(page, f"{server.url}/index.html#old")
    assert transcript(page) == ["Hi", "Hello you"]
    assert page.each("[data-drafter=ngram]") == ["you"]


def test_settings_give_the_answer_that_the_api_gives(page, server):
    assert page.one("[name=top_k]", "e.placeholder") == "33"
    settings = {"temperature": 1.5, "top_k": 0, "top_p": 0.9, "min_p": 0.01, "seed": 2**64 - 3}
    settings |= {"repeat_penalty": 1.2, "presence_penalty": -0.5, "max_tokens": 24}
    letters = {"grammar": "root ::= [a-z]{99}"} | NO_THOUGHT
    configure(page, other=letters, **settings)
    ask(page)
    assert json.loads(sent(page)[0]).items() >= settings.items()
    reply = server.post(CHAT, {"messages": HI} | settings | letters)
    assert len(page.one(".content")) > 10
    assert page.one(".content") == reply["choices"][0]["message"]["content"]
    assert "cut at the length limit" in page.one(".speed")


def test_a_schema_shapes_the_answer_and_guesses_are_coloured(tab, relay):
    visit(tab, relay.url)
    # JavaScript's objects would put the key "1" first.
    answer = {"name": "**a rather long constant**", "1": True}
    properties = {key: {"const": value} for key, value in answer.items()}
    schema = {"properties": properties, "required": [*answer], "additionalProperties": False}
    configure(tab, schema={"type": "object"} | schema, seed="1", other=NO_THOUGHT)
    ask(tab)
    assert [*json.loads(tab.one(".content pre")).items()] == [*answer.items()]

    runs = "[...e.childNodes].map(node => [node.textContent, node.dataset?.drafter ?? null])"
    shown = [(c, drafter) for text, drafter in tab.one(".content pre", runs) for c in text]
    assert shown == [
        (c, event["drafters"][-1])
        for event in relay.events
        for c in event["choices"][0]["delta"].get("content") or ""
    ]
    (colour,) = set(tab.each("[data-drafter=grammar]", "getComputedStyle(e).backgroundColor"))
    assert colour != "rgba(0, 0, 0, 0)"

    timings = relay.events[-1]["timings"]
    counts = {name: n["draft_n_accepted"] for name, n in timings["drafters"].items()}
    assert tab.each(".legend span") == [f"{name} {n}" for name, n in counts.items() if n]
    tokens, speed, per_pass = (float(fact.split()[0]) for fact in tab.one(".speed").split("·"))
    assert tokens == timings["predicted_n"]
    assert speed == pytest.approx(timings["predicted_per_second"], abs=0.051)
    assert per_pass == pytest.approx((tokens - 1) / timings["passes"], abs=0.0051)


def test_html_stays_text_and_nothing_reaches_another_origin(page, relay):
    markup = (
        f'<img src="{relay.url}/a" onerror="window.ran=1"><script>window.ran=1</script>'
        f"![b]({relay.url}/b) [c](javascript:window.ran=1) &amp; </div>"
    )
    configure(page, other=saying(f"# {markup}\n**{markup}** `{markup}`\n\n```html\n{markup}\n```"))
    ask(page, markup)
    page.click("#show-chats")
    for _ in ("streamed", "reloaded"):
        places = ".user, .content h3, .content strong, .content code, .content pre"
        assert page.each(places) == [markup] * 5
        tags = page.each(".user *, .content *, #chats button *", "e.localName")
        assert set(tags) - {"span"} == {"h3", "p", "strong", "code", "pre", "a"}
        assert all(url.startswith(relay.url) for url in page.each(".content a", "e.href"))
        assert page.run("window.ran") is None
        visit(page)

    # The policy holds even for a script in the page.
    fails = "(async () => {{ await ({}) }})().then(() => false, () => true)".format
    assert page.run(fails("document.body.innerHTML = '<b>x</b>'"))
    assert page.run(fails(f"fetch('{relay.url}/health', {{mode: 'no-cors'}})"))
    assert relay.paths == []


MARKDOWN = """Steps, *in order*:

3. One **bold
   move**
4. Two
\t- [x] nested ~~not~~ 5~10~20

| Name | Size |
|---|--:|
| `a < b` | 1\\*2 |

> See [the site](https://example.org/?a=1&b=2) or <https://example.org/x?c&d>.

[1]: https://example.org/source

```go
if a {
\treturn

# b

}
```
[mail](mailto:a@example.org) [data](data:text/html,x) [near](/health) [odd]( JavaScript:x )"""

# Draws an answer anew for each character, of which every other one was guessed.
STREAM = """(async (text) => {
  const { drawAnswer, newAnswer } = await import("./answer.js");
  const fresh = () => document.querySelector("#answer").content.firstElementChild.cloneNode(true);
  const [answer, streamed, whole] = [newAnswer(false), fresh(), fresh()];
  [...text].forEach((c, i) => {
    answer.content.push([c, i % 2 ? "at" + i : null]);
    drawAnswer(streamed, answer, false);
  });
  drawAnswer(whole, answer, false);
  const guessed = [...whole.querySelectorAll(".content [data-drafter]")]
    .map(e => [+e.dataset.drafter.slice(2), e.textContent]);
  const [a, b] = [streamed, whole].map(view => view.querySelector(".content"));
  return [a.isEqualNode(b), guessed];
})"""


def test_lists_tables_and_links(page):
    configure(page, other=saying(MARKDOWN))
    ask(page)
    assert " ".join(page.each(".content > *", "e.localName")) == "p ol table blockquote p pre p"
    assert page.one(".content ol", "e.start") == 3
    assert page.each(".content :is(em, strong, del)") == ["in order", "bold\nmove", "not"]
    assert page.one(".content ol ul li:has(:checked)") == "nested not 5~10~20"
    assert page.each(".content :is(th, td)") == ["Name", "Size", "a < b", "1*2"]
    assert page.each(".content td", "e.align") == ["", "right"]
    assert page.one(".content pre") == "if a {\n\treturn\n\n# b\n\n}"
    assert page.each(".content a", "[e.textContent, e.href, e.rel]") == [
        ["the site", "https://example.org/?a=1&b=2", "noreferrer"],
        ["https://example.org/x?c&d", "https://example.org/x?c&d", "noreferrer"],
        ["https://example.org/source", "https://example.org/source", "noreferrer"],
        ["mail", "mailto:a@example.org", "noreferrer"],
    ]
    assert page.one(".content > :last-child").endswith(MARKDOWN[MARKDOWN.index(" [data]") :])

    configure(page, other=saying("```sh\n# cut\n\nshort"))
    ask(page)
    assert page.each(f"{LAST} .content > pre") == ["# cut\n\nshort"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_character_keeps_its_drafter_however_it_is_streamed(page, line_end):
    text = MARKDOWN.replace("\n", line_end)
    same, guessed = page.run(f"{STREAM}({json.dumps(text)})")
    places = [at for at, _ in guessed]
    assert same and places == sorted(set(places))
    assert all(text[at] == shown for at, shown in guessed)
    for words in ("in order", "move", "nested", "Size", "a < b", "the site", "\treturn", "odd"):
        start = text.index(words)
        assert {at for at in range(start, start + len(words)) if at % 2} <= set(places), words


# Selects a word of an answer, which then grows.
SELECTED = """(async (start, more) => {
  const { drawAnswer, newAnswer } = await import("./answer.js");
  const view = document.querySelector("#answer").content.firstElementChild.cloneNode(true);
  document.querySelector("#messages").append(view);
  const answer = newAnswer(false);
  answer.content.push([start, null], ["chosen", "ngram"], ["\\n", null]);
  drawAnswer(view, answer, true);
  getSelection().selectAllChildren(view.querySelector(".content [data-drafter]"));
  answer.content.push([more, null]);
  drawAnswer(view, answer, true);
  return [getSelection().toString(), view.querySelector(".content").textContent];
})"""


@pytest.mark.parametrize(
    ("start", "more"), [("```\n", "later"), ("- ", "- later"), ("|a|\n|-|\n|", "|later|")]
)
def test_a_block_that_grows_keeps_what_it_has_drawn(page, start, more):
    selected, shown = page.run(f"{SELECTED}({json.dumps(start)}, {json.dumps(more)})")
    assert selected == "chosen" and shown.endswith("later")


# Draws an answer, and counts the characters that the lexer is given to search for closing marks.
SEARCHED = """(async (text) => {
  const { drawAnswer, newAnswer } = await import("./answer.js");
  const view = document.querySelector("#answer").content.firstElementChild.cloneNode(true);
  const { prototype } = marked.Tokenizer, { emStrong } = prototype;
  let searched = 0;
  prototype.emStrong = function (rest, ...more) {
    searched += rest.length;
    return emStrong.call(this, rest, ...more);
  };
  drawAnswer(view, { ...newAnswer(false), content: [[text, null]] }, false);
  return [searched, ...[".content", "strong"].map(part => view.querySelector(part).textContent)];
})"""


@pytest.mark.parametrize("unclosed", ["*a ", "_a\n"])
def test_marks_that_are_never_closed_cost_in_proportion(page, unclosed):
    bold = "long " * 500 + "snake_case " * 30 + "end"
    text = f"**{bold}** {unclosed * 3000}end"
    searched, shown, strong = page.run(f"{SEARCHED}({json.dumps(text)})")
    assert (shown, strong) == (text.replace("**", ""), bold)
    assert len(text) < searched < 100 * len(text)


def test_nesting_without_end_is_shown_as_written(page):
    text = ">" * 20000 + " deep"
    answer = {"role": "assistant", "reasoning": [], "content": [[text, None]], "finish": "stop"}
    chat = {"id": "deep", "changed": 1, "messages": [{"role": "user", "text": "Hi"}, answer]}
    page.run(f"localStorage['forerun.1.chat.deep'] = {json.dumps(json.dumps(chat))}")
    page.run("location.hash = 'deep'")
    visit(page)
    assert transcript(page) == ["Hi", text]


def test_stop_hangs_up_and_keeps_what_came(tab, relay):
    visit(tab, relay.url)
    configure(tab, other=says("greeting"))
    for stop in (lambda: tab.press("Escape"), lambda: tab.click("#stop")):
        relay.hung_up.clear()
        send(tab)
        wait_for(lambda: tab.one(f"{LAST} .content") == "Hello there,")
        assert re.match("[2-5] tokens · .* a second · .* a pass$", tab.one(f"{LAST} .speed"))
        assert not tab.shows("#send") and not tab.shows(".regenerate")
        stop()
        assert relay.hung_up.wait(DEADLINE)
        tab.wait_to_show("#send")
        assert tab.one(f"{LAST} .speed").endswith("stopped") and not tab.shows("#error")
    assert transcript(tab) == ["Hi", "Hello there,"] * 2


def test_a_stream_that_breaks_says_so(tab, relay):
    visit(tab, relay.url)
    configure(tab, other=says("greeting"))
    endings = {b"data: {": "connection was lost", b'data: {"error":{"message":"oh"}}\n\n': ": oh"}
    for relay.ending, message in endings.items():
        ask(tab)
        assert message in tab.one("#error")
        assert tab.one(f"{LAST} .content") == "Hello there,"


def test_errors_name_their_cause_and_lose_nothing(page):
    good = {"schema": " ", "seed": "1", "top_p": "1", "other": says("greeting")}
    configure(page, **good)
    ask(page)
    for name, value, message in [
        ("schema", "{", "JSON schema of the answer: "),
        ("schema", '{"type": "nonsense"}', "at #/type"),
        ("other", "[]", "Other request fields: this must be a JSON object"),
        ("seed", "x", "Seed: "),
        ("top_p", "2", "Top-p: "),
    ]:
        configure(page, **{name: value})
        ask(page, "More")
        assert message in page.one("#error") and page.one("#prompt", "e.value") == "More"
        page.click(".regenerate")
        page.wait_to_show("#send")
        assert transcript(page) == ["Hi", "Hello there, friend"]
        configure(page, **{name: good[name]})
    ask(page, "long " * 300)
    assert "prompt is too long" in page.one("#error")

    page.run("Storage.prototype.setItem = () => { throw new Error('full') }")
    ask(page)
    assert "not saved" in page.one("#error") and len(transcript(page)) == 4


def test_an_api_key_and_a_server_that_has_gone(tab, build, scripted_model):
    with serving(build, scripted_model, "--api-key", "sesame") as server:
        visit(tab, server.url)
        assert "API key" in tab.one("#error")
        tab.type("sesame")  # its field has the focus
        configure(tab, other=says("greeting"))
        wait_for(lambda: tab.one("#model"))  # so that no request outlives the server
        ask(tab)
        assert transcript(tab) == ["Hi", "Hello there, friend"] and not tab.shows("#error")
        assert "sesame" not in tab.run("JSON.stringify(localStorage)")
    ask(tab)
    assert "cannot be reached" in tab.one("#error")


@pytest.fixture
def offering(build, scripted_model, tmp_path):
    """Starts a server with an embedder, and a chat model for each name and default top-k."""

    def start(models, *flags):
        for name, top_k in models.items():
            folder = shutil.copytree(scripted_model, tmp_path / "models" / name)
            (folder / "generation_config.json").write_text(json.dumps({"top_k": top_k}))
        embedder = shutil.copytree(scripted_model, tmp_path / "models" / "an-embedder")
        modules = {"Transformer": "", "Pooling": "1_Pooling"}
        listed = [
            {"type": f"sentence_transformers.models.{m}", "path": p} for m, p in modules.items()
        ]
        (embedder / "modules.json").write_text(json.dumps(listed))
        (embedder / "1_Pooling").mkdir()
        (embedder / "1_Pooling/config.json").write_text('{"pooling_mode_lasttoken": true}')
        stores = dict.fromkeys(["HF_HUB_CACHE", "OLLAMA_MODELS", "XDG_CACHE_HOME"], str(tmp_path))
        flags = ["--models-dir", tmp_path / "models", "-c", 512, *flags]
        return serving(build, None, *flags, env=stores)

    return start


def states(server):
    return {model["id"]: model["status"]["value"] for model in server.get("/models")["data"]}


def pick(tab, name):
    assert tab.shows("#picker")
    tab.one("#picker", f"(e.value = {json.dumps(name)}, e.dispatchEvent(new Event('change')))")


def test_the_picker_loads_models_and_chats_remember_them(tab, offering):
    odd = "b<i>&x=1"
    with offering({"a": 11, odd: 22}) as server, relaying(server) as relay:
        visit(tab, relay.url)
        assert states(server) == dict.fromkeys(["a", odd, "an-embedder"], "unloaded")
        assert tab.each("#picker option") == ["a", odd] and tab.one("#model-state") == "Not loaded"

        configure(tab, other=saying("One"))
        pick(tab, odd)
        wait_for(lambda: tab.one("#model-state") == "Loading…")
        send(tab)
        wait_for(lambda: tab.one(".speed") == "Loading the model…")
        relay.may_load.set()
        tab.wait_to_show("#send")
        assert transcript(tab) == ["Hi", "One"] and tab.one(".speed").startswith(f"{odd} · ")
        assert tab.one("#model-state") == "" and tab.one("[name=top_k]", "e.placeholder") == "22"
        assert states(server)["a"] == "unloaded"

        tab.click("#new-chat")
        pick(tab, "a")
        ask(tab, "Second")
        assert [json.loads(body)["model"] for body in sent(tab)] == [odd, "a"]
        assert tab.one("[name=top_k]", "e.placeholder") == "11"
        visit(tab)
        assert tab.one("#picker", "e.value") == "a"
        tab.click("#show-chats")
        tab.click("#chats .open[title=Hi]")
        wait_for(lambda: tab.one("[name=top_k]", "e.placeholder") == "22")
        assert tab.one("#picker", "e.value") == odd

        tab.resize(320, 600)
        assert tab.shows("#picker") and tab.one("header", "e.scrollWidth - e.clientWidth") == 0


def test_one_chat_model_needs_no_picker(tab, offering):
    with offering({"only": 5}, "--no-models-autoload") as server:
        visit(tab, server.url)
        configure(tab, other=says("greeting"))
        ask(tab)
        assert transcript(tab) == ["Hi", "Hello there, friend"]
        assert tab.shows("#model") and tab.one("#model") == "only" and not tab.shows("#picker")


@pytest.mark.parametrize(
    ("models", "message"), [({}, "no model to chat with"), ({"big": 5}, "big cannot be loaded: ")]
)
def test_a_server_that_cannot_answer_says_why(tab, offering, models, message):
    with offering(models, "--memory-mib", 1, "-c", 4096) as server:
        visit(tab, server.url)
        ask(tab, "Keep me")
        assert message in tab.one("#error") and tab.one("#prompt", "e.value") == "Keep me"


def test_narrow_screens_and_themes(page):
    page.resize(320, 600)
    configure(page, other=saying(f"{'w' * 90}\n```\n{'w' * 90}\n```"))
    assert not page.shows("#prompt")
    page.click("#show-settings")
    ask(page, "w" * 90)
    assert page.each("html, header, #scroller, pre", "e.scrollWidth - e.clientWidth") == [0] * 4

    def background():
        return page.one("body", "getComputedStyle(e).backgroundColor")

    page.prefer("light")
    light = background()
    page.prefer("dark")
    assert background() != light
    page.one("[name=theme]", "(e.value = 'light', e.form.dispatchEvent(new Event('input')))")
    assert background() == light


@pytest.fixture(scope="module")
def seeing(build, seeing_model):
    with serving(build, seeing_model, "-n", 4) as running:
        yield running


def give(tab, how, data, name="shot.png", kind="image/png"):
    """Pastes or drops a file."""
    event = {"paste": "ClipboardEvent", "drop": "DragEvent"}[how]
    tab.run(f"""{{
        const files = new DataTransfer();
        files.items.add(new File([new Uint8Array({list(data)})], "{name}", {{type: "{kind}"}}));
        const options = {{clipboardData: files, dataTransfer: files, bubbles: true}};
        document.body.dispatchEvent(new {event}("{how}", options));
    }}""")


def wait_for_count(tab, selector, count):
    wait_for(lambda: len(tab.each(selector)) == count)


def first_content(tab):
    return json.loads(sent(tab)[-1])["messages"][0]["content"]


def test_images_are_offered_only_to_a_model_that_sees(page):
    assert not page.shows("#attach")
    give(page, "drop", ONE)
    assert "cannot see" in page.one("#error") and not page.each("#attached li")


def test_images_are_attached_sent_kept_and_deleted(tab, seeing, tmp_path):
    visit(tab, seeing.url)
    assert tab.shows("#attach")
    (tmp_path / "one.png").write_bytes(ONE)
    chooser = tab.call("Runtime.evaluate", expression="document.querySelector('#files')")["result"]
    tab.call(
        "DOM.setFileInputFiles", files=[str(tmp_path / "one.png")], objectId=chooser["objectId"]
    )
    wait_for_count(tab, "#attached canvas", 1)
    (tmp_path / "one.png").unlink()
    give(tab, "paste", picture(3))
    wait_for_count(tab, "#attached canvas", 2)
    give(tab, "drop", picture(2, form="BMP"), "two.bmp", "image/bmp")
    wait_for_count(tab, "#attached canvas", 3)
    give(tab, "drop", b"words", "notes.txt", "text/plain")
    wait_for(lambda: "notes.txt" in tab.one("#error"))
    tab.click("#attached li:nth-child(2) button")
    ask(tab, "What?")
    one, _, words = content = first_content(tab)
    assert one["image_url"]["url"].endswith(b64(ONE)) and words["text"] == "What?"
    assert not tab.one("#error") and not tab.each("#attached li")

    def kept():
        return tab.run("""import("./saved.js").then((saved) =>
            Promise.all(ids.map(saved.loadFile))).then((files) => files.filter(Boolean).length)""")

    ids = tab.run("JSON.parse(localStorage['forerun.1.chat.' + location.hash.slice(1)])")
    name_ids = f"ids = {json.dumps([image['id'] for image in ids['messages'][0]['images']])}"
    tab.run(name_ids)
    wait_for(lambda: kept() == 2)
    visit(tab)
    wait_for_count(tab, ".question canvas", 2)
    ask(tab, "Why?")
    assert first_content(tab) == content
    tab.run(f"{name_ids}; confirm = () => true")
    tab.click("#show-chats")
    tab.click(".delete")
    wait_for(lambda: kept() == 0)


def test_a_full_storage_loses_images_and_no_text(tab, seeing):
    visit(tab, seeing.url)
    tab.call("Storage.overrideQuotaForOrigin", origin=seeing.url, quotaSize=1)
    give(tab, "paste", ONE)
    wait_for_count(tab, "#attached canvas", 1)
    ask(tab, "What?")
    wait_for(lambda: "text is saved, but not all its images" in tab.one("#error"))
    visit(tab)
    tab.wait_to_show(".question .hint")
    ask(tab, "Why?")
    assert [part["text"] for part in first_content(tab)] == [
        "[the image shot.png is no longer available]",
        "What?",
    ]
