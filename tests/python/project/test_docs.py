"""The manual's links and paths lead somewhere, its flags exist, and its examples run."""

import fnmatch
import functools
import os
import re
import runpy
import subprocess

import pytest
from conftest import ROOT
from server_support import serving

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
WRITTEN = [page for page in PAGES if not page.read_text("utf-8").startswith("<!-- Generated")]
MOVING = DOCS / "reference/llama-cpp.md"
FLAG = r"(?<![^\s\[(|])--?[A-Za-z*][\w*.-]*"

# vllm-router's, ik_llama.cpp's and llama.cpp's converter's
FOREIGN = {"--cache-threshold", "--balance-abs-threshold", "--cb-failure-threshold"}
FOREIGN |= {"--retry-max-retries", "-rtr", "--target-model-dir"}


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text("utf-8"))


def name_of(page):
    return str(page.relative_to(ROOT))


def missing_flags():
    return MOVING.read_text("utf-8").split("### Missing")[1].split("\n## ")[0]


@pytest.fixture(scope="module")
def takes(build):
    @functools.cache
    def ask(command, flag):
        """The last flag is refused, so nothing runs."""
        words = [build / "forerun", *command.split(), f"{flag}=1", "--refused"]
        message = subprocess.run(words, capture_output=True, text=True).stderr
        assert " command" not in message.split(";")[0], message
        return f"unknown flag '{flag}'" not in message

    assert ask("run", "--temp") and not ask("run", "--port")
    return ask


@pytest.fixture(scope="module")
def commands(build):
    overview = subprocess.check_output([build / "forerun", "--help"], text=True)
    return re.findall(r"(?m)^  (\w+(?: [a-z]+)?) +[A-Z]", overview)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_a_page_opens_with_its_title(page):
    assert re.match(r"(<!--.*-->\s*)?# ", page.read_text())


def test_the_index_lists_every_page():
    listed = {(DOCS / link).resolve() for link in links(DOCS / "README.md")}
    assert set(PAGES) - listed == {ROOT / "README.md", DOCS / "README.md"}


@pytest.mark.parametrize("page", WRITTEN, ids=name_of)
def test_the_paths_that_pages_name_exist(page):
    """Rows that link to another repository name paths in that one."""
    text = re.sub(r"(?m)^\|.*\]\(https:.*", "", page.read_text("utf-8"))
    folders = "cli|cmake|docs|examples|include|python|server|src|tests|tools"
    paths = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.*-]*[\w*]", text)
    stand_ins = ("TARGET", "src/*.c")
    assert [p for p in paths if not p.endswith(stand_ins) and not any(ROOT.glob(p))] == []


def test_the_pages_that_the_code_names_exist():
    folders = ["cli", "cmake", "examples", "include", "python", "server", "src", "tests", "tools"]
    search = ["grep", "-rhoIE", r"docs/[a-z/-]+\.md", "Makefile", "CMakeLists.txt", *folders]
    named = subprocess.check_output([*search, "--exclude-dir=data"], cwd=ROOT, text=True).split()
    assert {path for path in named if not (ROOT / path).exists()} == set()


def test_the_generated_pages_are_current(build, commands):
    pages = runpy.run_path(ROOT / "tools/dev/reference.py")["pages"](build)
    assert set(pages) == set(PAGES) - set(WRITTEN)
    stale = [page.name for page, text in pages.items() if page.read_text("utf-8") != text]
    assert stale == [], "run `make reference`"

    assert {"run", "ngram warm"} <= set(commands)
    assert {name.replace(" ", "-") for name in commands} <= anchors(DOCS / "reference/commands.md")
    assert "| `top_k` | `--top-k` | `top_k` |" in pages[DOCS / "reference/settings.md"]
    functions = re.findall(r"FR_API [^(;]*\b(fr_\w+\()", (ROOT / "include/forerun.h").read_text())
    assert [name for name in functions if name not in pages[DOCS / "reference/c-api.md"]] == []


def test_the_headline_is_the_one_that_was_measured():
    speed = (ROOT / "README.md").read_text("utf-8").split("## Speed")[1].split("\n## ")[0]
    measured = (DOCS / "performance.md").read_text("utf-8").split("\n## ")[1]
    for pattern in (r"(?m)(?:^\|.*\n)+", r"python3 .*", r"\d+ prompts"):
        assert re.search(pattern, speed)[0] == re.search(pattern, measured)[0]


def test_commands_take_the_flags_that_they_are_shown_with(takes, commands):
    shown = set()
    call = rf"(?:\bforerun |`)({'|'.join(commands)}) ([^`#\n]*)"
    for page in WRITTEN:
        for command, rest in re.findall(call, page.read_text("utf-8").replace("\\\n", " ")):
            rest = re.sub(r"\"[^\"]*\"|'[^']*'", "", rest).split(" && ")[0]
            shown |= {(command, flag) for flag in re.findall(FLAG, rest)}
    assert ("serve", "-lcd") in shown
    assert [pair for pair in sorted(shown) if not takes(*pair)] == []


def declared_flags(source):
    """Those that it gives to argparse or getopt_long, or compares its arguments with."""
    text = source.read_text("utf-8")
    lists = re.findall(
        r'(?:\badd(?:_argument)?\(|\bstrcmp\([\w\[\]*]+,)((?:\s*"-[\w-]+",?)+)', text
    )
    lists += [f"--{name}" for name in re.findall(r'\{"([\w-]+)", \d, NULL,', text)]
    return set(re.findall(r"-[\w-]+", " ".join(lists)))


def other_programs():
    """From the words by which a page names a program to its source."""
    sources = (ROOT / "tools").glob("*/*.[cp]*")
    return {source.stem: source for source in sources} | {
        "forerun": ROOT / "cli" / "main.c",
        "forerun-train": ROOT / "python" / "forerun" / "train" / "command.py",
        "check_kernels": ROOT / "tests" / "kernels" / "check.c",
        "make gpu-check": ROOT / "tools" / "bench" / "gpu_check.py",
        "make bench": ROOT / "tools" / "bench" / "bench.py",
    }


@pytest.mark.parametrize("page", WRITTEN, ids=name_of)
def test_flags_that_stand_alone_exist(takes, commands, page):
    """A command takes each, or else another program that the page names."""
    named = [path for name, path in other_programs().items() if name in page.read_text("utf-8")]
    known = FOREIGN.union(["--help", "-h"], *map(declared_flags, named))
    shown = {
        flag
        for span in spans(prose(page).replace(missing_flags(), ""))
        if re.match(r"-(?![DIL]\w\w)", span)  # those are CMake's and the compiler's
        for flag in re.findall(FLAG, span)
    }
    assert [flag for flag in shown - known if not any(takes(c, flag) for c in commands)] == []


def test_the_flags_of_llama_server_are_taken_or_listed_as_missing(takes, llama_cpp_bin):
    usage = subprocess.check_output([llama_cpp_bin / "llama-server", "--help"], text=True)
    rows = [re.findall(FLAG, row) for row in re.findall(r"(?m)^(?:--?\w[\w.-]*,? *)+", usage)]
    listed = [span for span in spans(missing_flags()) if span.startswith("-")]
    assert len(rows) > 200
    for names in rows:
        if not any(fnmatch.filter(names, pattern) for pattern in listed):
            assert all(takes("serve", name) for name in names), names


@pytest.fixture
def shell(build, scripted_model, tmp_path):
    """Runs an example with a tiny model, whose endless answers the token limit has to end."""
    prelude = """forerun() {
        [ "$1" = run ] || { "$FORERUN" "$@"; return; }
        "$FORERUN" "$@" -n 64 -t 1 -s 1 2>log || tee /dev/stderr <log | grep -a 'is incomplete'
    }
    git() { echo a change; }
    """

    def run(example):
        script = re.sub(
            r"\bMODEL\b|(?:HuggingFaceTB|Qwen|deepseek-ai)/\S+", str(scripted_model), example
        )
        variables = {"FORERUN": str(build.absolute() / "forerun"), "XDG_CACHE_HOME": str(tmp_path)}
        done = subprocess.run(
            ["bash", "-ec", prelude + script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=tmp_path,
            env=os.environ | variables | {"HF_HUB_OFFLINE": "1"},
        )
        assert done.returncode == 0 and done.stdout.strip(), (example, done.stderr)
        return done.stdout.decode(errors="replace")

    return run


def test_the_guides_commands_run(shell):
    """Those that need no file of the reader's own, no download and no long wait."""
    pages = "run sampling structured-output tools speculative-decoding memory troubleshooting"
    examples = [
        example
        for page in pages.split()
        for example in blocks(f"guide/{page}.md", "sh")
        if not re.search(r"curl |forerun serve|ngram warm|\.gguf|request\.json", example)
    ]
    assert len(examples) >= 15
    for example in examples:
        shell(example)
    first, second = blocks("guide/same-answer.md", "sh")[0].splitlines()
    assert shell(first) == shell(second)


def test_the_guides_requests_are_answered(shell, build, scripted_model, capsys):
    shell(blocks("guide/tools.md", "sh")[0])  # writes tools.json
    with serving(build, scripted_model, "-n", 64, "-s", 1) as server:
        address = f"127.0.0.1:{server.port}"
        for page in ("server", "structured-output", "tools"):
            (request,) = [b for b in blocks(f"guide/{page}.md", "sh") if b.startswith("curl ")]
            assert '"choices"' in shell(
                request.replace("localhost:8080", f"--noproxy '*' {address}")
            )
        exec("\n".join(blocks("guide/server.md", "python")).replace("127.0.0.1:8080", address), {})
    assert "Block(" in capsys.readouterr().out


def test_the_guides_c_programs_run(shell, build, tmp_path):
    program, fragment, sampler = blocks("guide/c.md", "c")
    function, choice = sampler.split("\n\n")
    options, steps = fragment.split("\n\n")
    below_the_runtime = f"""#include <stdio.h>
        #include <forerun.h>
        {function}
        int main(int argc, char **argv) {{
            const char *path = argv[1];
            fr_error error; fr_model *model; fr_tokens prompt;
            fr_engine *engine; fr_request *request;
            {options} {choice} {steps}
            return failed;
        }}"""
    linking = f"-I{ROOT}/include -L{build.absolute()} -lforerun -Wl,-rpath,{build.absolute()}"
    for source in (program, below_the_runtime):
        (tmp_path / "program.c").write_text(source)
        shell(f"cc -Wall -Werror program.c {linking} -o program; ./program MODEL")
