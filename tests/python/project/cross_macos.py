"""`make test-macos`: sets up, builds and installs for Apple silicon, and runs none of the result.

zig brings macOS's headers and the list of libSystem's symbols. A mock Homebrew has, for each
formula, only that package's headers from Debian and a list of the symbols that it exports.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import ziglang

ROOT = Path(__file__).parents[3]
WORK = ROOT / "build/macos"
BUILD = WORK / "build"

# Each formula's headers, and its libraries by their names for pkg-config.
FORMULAE = {
    "curl": ("curl", {"libcurl": "curl"}),
    "openssl@3": ("openssl", {"libcrypto": "crypto"}),
    "pcre2": ("pcre2.h", {"libpcre2-8": "pcre2-8"}),
    "utf8proc": ("utf8proc.h", {"libutf8proc": "utf8proc"}),
    "xxhash": ("xxhash.h", {"libxxhash": "xxhash"}),
    "libedit": ("histedit.h", {"libedit": "edit"}),
    "zlib": ("zlib.h zconf.h", {"zlib": "z"}),
    "libpng": ("png.h pngconf.h pnglibconf.h", {"libpng": "png16"}),
    "jpeg-turbo": ("jpeglib.h jconfig.h jmorecfg.h jerror.h", {"libjpeg": "jpeg"}),
    "webp": ("webp", {"libwebp": "webp", "libwebpdemux": "webpdemux"}),
    "libexif": ("libexif", {"libexif": "exif"}),
    "libevent": ("event2", {"libevent": "event", "libevent_pthreads": "event_pthreads"}),
    "giflib": ("gif_lib.h", {None: "gif"}),
    "marked": ("", {}),
    "pkgconf": ("", {}),
}

BREW = """
case $1 in
--prefix) echo "$prefix" ;;
install)
    shift
    echo "$@" >>"$prefix/installed"
    for formula; do
        [ -d "$cellar/$formula" ] && ln -s "$cellar/$formula" "$prefix/opt" || exit
    done ;;
*) exit 1 ;;
esac"""


def run(*command, env=None, check=True):
    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def put_stub(folder, name, symbols):
    """A text-based stub, which is what Apple's SDK has in place of each library."""
    put(
        folder / f"lib{name}.tbd",
        f"""--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: '/mock/lib{name}.dylib'
exports:
  - targets: [ arm64-macos ]
    symbols: [ {", ".join(f"_{symbol}" for symbol in symbols)} ]
...
""",
    )


def exports_of(library):
    path = run("cc", f"-print-file-name=lib{library}.so").stdout.strip()
    listed = run("nm", "-D", "--defined-only", path).stdout
    return sorted(set(re.findall(r"^\w+ [TDBRW] (\w+)", listed, re.M)))


@pytest.fixture(scope="module")
def cellar():
    folder = WORK / "cellar"
    shutil.rmtree(folder, ignore_errors=True)
    roots = [Path("/usr/include"), Path("/usr/include", run("cc", "-dumpmachine").stdout.strip())]
    for formula, (headers, libraries) in FORMULAE.items():
        keg = folder / formula
        (keg / "include").mkdir(parents=True)
        for source in (root / header for root in roots for header in headers.split()):
            if source.is_dir():
                shutil.copytree(source, keg / "include" / source.name, dirs_exist_ok=True)
            elif source.exists():
                shutil.copy2(source, keg / "include")
        for module, library in libraries.items():
            put_stub(keg / "lib", library, exports_of(library))
            if module:
                version = run("pkg-config", "--modversion", module).stdout
                put(
                    keg / f"lib/pkgconfig/{module}.pc",
                    f"Name: {module}\nDescription: A mock\nVersion: {version}"
                    f"Cflags: -I{keg}/include\nLibs: -L{keg}/lib -l{library}\n",
                )
    put(folder / "marked/libexec/lib/node_modules/marked/lib/marked.umd.js", "// A mock\n")
    put_stub(folder / "sdk", "iconv", ["iconv", "iconv_open", "iconv_close"])
    return folder


def new_mac(prefix, cellar, user=501):
    """The environment of a Mac whose Homebrew has installed nothing yet."""
    shutil.rmtree(prefix, ignore_errors=True)
    (prefix / "opt").mkdir(parents=True)
    scripts = {
        "brew": f"prefix='{prefix}' cellar='{cellar}'{BREW}",
        "uname": '[ "$1" = -s ] && echo Darwin || exec /bin/uname "$@"',
        "sw_vers": "echo 13.0",
        "id": f"echo {user}",
    }
    for name, script in scripts.items():
        put(prefix / "bin" / name, f"#!/bin/sh\n{script}\n")
        (prefix / "bin" / name).chmod(0o755)
    return {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_LIBDIR": str(prefix / "lib/pkgconfig"),
        "ZIG_HOME": str(Path(ziglang.__file__).parent),
        "ZIG_GLOBAL_CACHE_DIR": str(WORK / "zig"),
        "ZIG_LOCAL_CACHE_DIR": str(WORK / "zig"),
        "MACOS_LIBRARIES": str(cellar / "sdk"),
    }


def configure(build, env, check=True):
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/tests/macos/toolchain.cmake"
    options = (
        "-DFORERUN_WERROR=ON",
        "-DCMAKE_C_FLAGS_RELEASE=-DFR_UNTUNED",
        "-DCMAKE_RULE_MESSAGES=OFF",
    )
    return run("cmake", "-B", build, toolchain, *options, env=env, check=check)


@pytest.fixture(scope="module")
def mac(cellar):
    env = new_mac(WORK / "homebrew", cellar)
    run("tools/dev/setup.sh", "build", env=env)
    configure(BUILD, env)
    run("cmake", "--build", BUILD, "-j", str(os.cpu_count()), "--", "-ks", env=env)
    return env


def is_for_apple_silicon(path):
    return path.read_bytes()[:8] == bytes.fromhex("cffaedfe0c000001")


def test_setup_installs_what_is_missing_and_then_nothing(cellar, tmp_path):
    env = new_mac(tmp_path, cellar)
    (tmp_path / "opt/pcre2").mkdir()
    for _ in range(2):
        run("tools/dev/setup.sh", "build", env=env)
    [installed] = (tmp_path / "installed").read_text().splitlines()
    assert set(installed.split()) == FORMULAE.keys() - {"pcre2"}
    assert "needs Linux" in run("tools/dev/setup.sh", "test", env=env, check=False).stderr


def test_under_sudo_setup_leaves_homebrew_alone(cellar, tmp_path):
    env = new_mac(tmp_path, cellar, user=0)
    done = run("tools/dev/setup.sh", "build", env=env, check=False)
    assert done.returncode == 1 and "without sudo" in done.stderr
    assert not (tmp_path / "installed").exists()
    run(tmp_path / "bin/brew", "install", *FORMULAE, env=env)
    run("tools/dev/setup.sh", "build", env=env)


def test_every_source_compiles_and_links(mac):
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    sources = {
        path for top in ("src", "server", "cli", "examples") for path in (ROOT / top).rglob("*.c")
    }
    left_out = sources - {Path(command["file"]) for command in commands}
    assert {path.parent.name for path in left_out} == {"avx2", "avxvnni", "avx512"}
    for name in ("forerun", "example_answer", "libforerun.1.dylib"):
        assert is_for_apple_silicon(BUILD / name)


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        ("#include <sys/auxv.h>", "'sys/auxv.h' file not found"),
        ("int sched_getcpu(void); int main(void) { return sched_getcpu(); }", "_sched_getcpu"),
    ],
)
def test_what_only_linux_has_is_refused(mac, tmp_path, program, complaint):
    put(tmp_path / "a.c", program)
    script = '"$0" -c "$1.c" -o "$1.o" && "$0" "$1.o" -o "$1"'
    done = run("sh", "-c", script, "tests/macos/cc", tmp_path / "a", env=mac, check=False)
    assert done.returncode != 0 and complaint in done.stderr


@pytest.mark.parametrize("package", ["forerun", "forerun-static"])
def test_the_installed_library_links_by_pkg_config(mac, tmp_path, package):
    run("cmake", "--install", BUILD, "--prefix", tmp_path, env=mac)
    env = mac | {"PKG_CONFIG_PATH": str(tmp_path / "lib/pkgconfig")}
    script = """tests/macos/cc -c examples/answer.c $(pkg-config --cflags $0) -o "$1.o" &&
        tests/macos/cc "$1.o" $(pkg-config --libs $0) -o "$1" """
    run("sh", "-c", script, package, tmp_path / "answer", env=env)
    program = (tmp_path / "answer").read_bytes()
    assert (b"@rpath/libforerun.1.dylib\0" in program) == (package == "forerun")
    if package == "forerun":
        assert f"{tmp_path}/lib/pkgconfig/..\0".encode() in program


def test_missing_formulae_are_named(cellar, tmp_path):
    env = new_mac(tmp_path, cellar)
    run(
        tmp_path / "bin/brew",
        "install",
        *FORMULAE.keys() - {"libedit", "giflib", "marked"},
        env=env,
    )
    done = configure(tmp_path / "build", env, check=False)
    assert "brew install libedit giflib marked\n" in done.stderr
