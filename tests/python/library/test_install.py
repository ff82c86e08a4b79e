"""What users install, tried outside the checkout: the files of `cmake --install`, the .deb and the
wheel. All of them pack the build that is there. `make test-install` adds pip's own build."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import forerun as fr
import pytest

ROOT = Path(__file__).resolve().parents[3]
MODEL = ROOT / "tests" / "data" / "release-0.1.gguf"
ASK = ["run", "-m", MODEL, "-p", "the cat sat on a mat", "-n", 8, "--temp", 0, "-t", 1]
ASK_IN_PYTHON = f"""
import forerun
model = forerun.Model({str(MODEL)!r}, threads=1)
print(model.generate("the cat sat on a mat", max_tokens=8, temperature=0))
print(forerun.find_executable(), *(row for row in open("/proc/self/maps") if "libforerun" in row))
"""


def run(*command, env=None, cwd="/", check=True):
    hidden = ("FORERUN_BUILD", "PYTHONPATH", "LD_LIBRARY_PATH", "MAKEFLAGS")
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(
        list(map(str, command)),
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done.stdout if check else done


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build.absolute(), "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def answer(build):
    """The build's own, which every packed form of it should give."""
    text = run(build.absolute() / "forerun", *ASK).strip()
    assert text
    return text


@pytest.fixture(scope="module")
def check_example(build, scripted_model):
    expected = run(build.absolute() / "example_answer", scripted_model)
    assert len(expected) > 20

    def check(program, shared):
        assert run(program, scripted_model) == expected
        assert ("libforerun.so.1" in run("readelf", "-d", program)) == shared

    return check


def build_with_pkg_config(prefix, module, program):
    (folder,) = prefix.glob("lib*/**/pkgconfig")
    flags = run("pkg-config", "--cflags", "--libs", module, env={"PKG_CONFIG_PATH": folder})
    source = prefix / "share/doc/forerun/examples/answer.c"
    run("cc", source, *shlex.split(flags), f"-Wl,-rpath,{folder.parent}", "-o", program)
    return program


def test_installing_leaves_the_file_of_an_earlier_soname_alone(prefix):
    (library,) = prefix.glob("lib*/**/libforerun.so")
    assert library.resolve().name.startswith("libforerun.so.1")


def test_the_installed_command_answers(prefix, answer):
    assert run(prefix / "bin/forerun", *ASK).strip() == answer


@pytest.mark.parametrize("module", ["forerun", "forerun-static"])
def test_pkg_config(prefix, check_example, tmp_path, module):
    program = build_with_pkg_config(prefix, module, tmp_path / "answer")
    check_example(program, shared=module == "forerun")


def test_find_package(prefix, check_example, tmp_path):
    shutil.copy(ROOT / "examples" / "answer.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(forerun 0.1 REQUIRED)
        foreach(kind forerun static)
            add_executable(with_${kind} answer.c)
            target_link_libraries(with_${kind} forerun::${kind})
        endforeach()"""
    )
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "out", cwd=tmp_path)
    check_example(tmp_path / "out/with_forerun", shared=True)
    check_example(tmp_path / "out/with_static", shared=False)


def test_missing_libraries_are_named(tmp_path):
    env = {"PKG_CONFIG_LIBDIR": tmp_path, "PKG_CONFIG_PATH": ""}
    no_marked = f"-DFORERUN_MARKED={tmp_path}/absent.js"
    done = run("cmake", "-S", ROOT, "-B", tmp_path, no_marked, env=env, check=False)
    assert done.returncode != 0
    assert re.search(r"apt-get install .*libutf8proc-dev .*libevent-dev libjs-marked", done.stderr)


@pytest.fixture(scope="module")
def helped(prefix):
    """From each command to the flags in its --help."""
    found = {}
    for name in re.findall(r"^  (\w+(?: [a-z]+)?) ", run(prefix / "bin/forerun", "--help"), re.M):
        text = run(prefix / "bin/forerun", *name.split(), "--help")
        lists = re.findall(r"^  (-[^\s,]+(?:, -[^\s,]+)*)", text, re.M)
        found[name] = {flag for names in lists for flag in names.split(", ")}
    assert "--draft-max" in found["run"] and "--to" in found["ngram convert"]
    return found


def test_the_man_page_has_every_command_and_flag(prefix, helped):
    page = prefix / "share/man/man1/forerun.1"
    done = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", page, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    for name, flags in helped.items():
        assert re.search(rf"^ +{name} ", done.stdout, re.M)
        assert flags <= set(re.split(r"[\s,]+", done.stdout))


def test_completions_are_the_help(prefix, helped):
    def offers(*words):
        lines = run(prefix / "bin/forerun", "--complete", *words).splitlines()
        return sorted(line.split("\t")[0] for line in lines)

    assert offers("") == sorted({name.split()[0] for name in helped})
    for name, flags in helped.items():
        assert offers(*name.split(), "-") == sorted(flags)


# Each prints its offers for the line in $LINE, and FILES if it would offer files. zsh completes
# only inside its line editor, so two functions of its completion system are stood in for.
SHELLS = {
    "bash": """. "$SHARE/bash-completion/completions/forerun"; compopt() { echo FILES; }
        read -ra COMP_WORDS <<<"$LINE"; [[ $LINE != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _forerun forerun
        printf '%s\n' "${COMPREPLY[@]}" """,
    "zsh": """fpath=($SHARE/zsh/site-functions); autoload _forerun; _files() { echo FILES }
        _describe() { print -rl -- ${${(P)2}%%:*} }
        words=("${(@s: :)LINE}"); CURRENT=$#words; _forerun""",
    "fish": """set fish_complete_path $SHARE/fish/vendor_completions.d
        complete -C $LINE | cut -f1""",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_each_shell_completes(prefix, tmp_path, shell):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "FILES").touch()
    path = f"{prefix}/bin:{os.environ['PATH']}"
    for line, expected in {
        "forerun qu": ["quantize"],
        "forerun grammar ": ["bench", "check"],
        "forerun run -m x --lookup": ["--lookup-cache-dynamic", "--lookup-cache-static"],
        "forerun serve --reasoning ": ["off", "on"],
        "forerun run --temp ": [],
        "forerun run -m ": ["FILES"],
        "forerun ngram merge -o x ": ["FILES"],
    }.items():
        env = {"LINE": line, "SHARE": prefix / "share", "PATH": path, "HOME": tmp_path}
        env |= dict.fromkeys(["OLLAMA_MODELS", "HF_HUB_CACHE", "XDG_CACHE_HOME"], tmp_path)
        bare = {"bash": "--norc", "zsh": "-f", "fish": "--no-config"}[shell]
        shown = run(shell, bare, "-c", SHELLS[shell], env=env, cwd=tmp_path / "here")
        assert sorted(shown.split()) == expected, line


def test_the_deb(build, answer, check_example, tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs Debian's packaging tools")
    run("cpack", "--config", build.absolute() / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob(f"forerun_{fr.__version__}_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    for name in ("libcurl", "libpcre2-8", "libutf8proc", "libevent", "libedit", "ca-certificates"):
        assert name in depends
    assert all(f"lib{name}" in depends for name in ("png", "jpeg", "webpdemux", "gif", "exif"))
    run("dpkg-deb", "--raw-extract", package, tmp_path / "root")
    usr = tmp_path / "root/usr"
    assert run(usr / "bin/forerun", *ASK).strip() == answer
    check_example(build_with_pkg_config(usr, "forerun", tmp_path / "answer"), shared=True)
    assert "ldconfig" in (tmp_path / "root/DEBIAN/postinst").read_text()
    assert {path.name for path in (tmp_path / "root").iterdir()} == {"DEBIAN", "usr"}
    assert {path.name for path in usr.iterdir()} == {"bin", "include", "lib", "share"}
    assert (usr / "share/man/man1/forerun.1.gz").is_file()
    assert (usr / "lib/sysusers.d/forerun.conf").is_file()
    assert [path.name for path in (usr / "lib/systemd/system").iterdir()] == ["forerun.service"]
    assert "systemctl" not in (tmp_path / "root/DEBIAN/postinst").read_text()  # it is not enabled
    assert "Christopher Jeffrey" in (usr / "share/doc/forerun/copyright").read_text()


def check_python_install(answer, python, command, home, env=None):
    assert run(command, *ASK, env=env).strip() == answer
    text, paths = run(python, "-c", ASK_IN_PYTHON, env=env).split("\n", 1)
    assert text.strip() == answer
    assert {Path(path).is_relative_to(home) for path in re.findall(r"/\S+", paths)} == {True}


TYPED_PROGRAM = """
import forerun
from typing_extensions import assert_type

model = forerun.Model("name", quant="q8_0")
assert_type(model.generate("Hi", output=int).value, int)
assert_type(model.batch(["Hi"], output=list[str])[0].value, list[str])
assert_type(next(model.stream([{"role": "user", "content": "Hi"}], top_k=1)), str)
answer = model.chat(tools=[len]).send("Hi")
model.generate("Hi", temprature=1)  # type: ignore[call-arg]
model.generate("Hi", top_k="1")  # type: ignore[arg-type]
"""


def test_the_wheel(build, answer, tmp_path):
    pip, site = [sys.executable, "-m", "pip"], tmp_path / "site"
    flags = ["--no-build-isolation", "--no-deps", "--no-index", "-w", tmp_path]
    run(*pip, "wheel", *flags, ROOT, env={"FORERUN_PREBUILT": build.absolute()})
    (wheel,) = tmp_path.glob(f"forerun-{fr.__version__}-py3-none-linux_*.whl")
    assert run(build.absolute() / "forerun", "--version").split() == ["forerun", fr.__version__]
    names = zipfile.ZipFile(wheel).namelist()
    assert all(name.startswith("forerun") for name in names)
    assert any(name.endswith("/licenses/NOTICE") for name in names)

    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)
    check_python_install(answer, sys.executable, site / "bin/forerun", site, {"PYTHONPATH": site})
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\n[mypy-pydantic.*]\nfollow_imports = skip"
    )
    run(sys.executable, "-m", "mypy", "-c", TYPED_PROGRAM, env={"PYTHONPATH": site}, cwd=tmp_path)


@pytest.mark.skipif(
    not os.environ.get("FORERUN_TEST_GIT"), reason="compiles everything again: `make test-install`"
)
def test_pip_builds_the_last_commit(answer, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", f"git+{ROOT.as_uri()}")
    check_python_install(answer, tmp_path / "bin/python", tmp_path / "bin/forerun", tmp_path)
