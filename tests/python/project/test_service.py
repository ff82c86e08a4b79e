"""The systemd unit and the container file stay true: their own command lines run, and what they
copy and install exists. Neither systemd nor a container is started here."""

import contextlib
import json
import os
import re
import shlex
import shutil
import string
import subprocess
import urllib.error
import urllib.request

from conftest import ROOT

UNIT = ROOT / "server" / "systemd" / "forerun.service"
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
MODEL = ROOT / "tests" / "data" / "release-0.1.gguf"


def values(key):
    return re.findall(rf"(?m)^{key}=(.*)", UNIT.read_text())


def instructions(name):
    return re.findall(rf"(?m)^{name} (.*)", DOCKERFILE)


def assignments(lines):
    return dict(word.split("=", 1) for line in lines for word in shlex.split(line))


@contextlib.contextmanager
def started(command, env):
    """Gives the server's port. Leaving it checks that SIGTERM ends it cleanly."""
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = (re.search(r"listening on http://127\.0\.0\.1:(\d+)", s) for s in process.stderr)
            yield next(found[1] for found in said if found)
        finally:
            process.terminate()
        assert process.wait(60) == 0, process.stderr.read()


def status_of(port, path, key, body=None):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode(), {"x-api-key": key}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.status
    except urllib.error.HTTPError as refusal:
        return refusal.code


def test_the_units_command_serves_loopback_with_a_key_and_saves_its_caches(build, tmp_path):
    for folder, key in (("lib", "StateDirectory"), ("cache", "CacheDirectory")):
        for name in values(key)[0].split():
            (tmp_path / "var" / folder / name).mkdir(parents=True, mode=0o700)
    shutil.copy(MODEL, tmp_path / "var/lib/forerun/models/tiny.gguf")
    (tmp_path / values("LoadCredential")[0].split(":")[0]).write_text("right\n")
    env = assignments(values("Environment"))
    env |= {"CREDENTIALS_DIRECTORY": str(tmp_path), "FORERUN_FLAGS": "--port 0 -t 1"}
    line = string.Template(values("ExecStart")[0]).substitute(env)
    path = {"PATH": str(build.absolute()), "HOME": str(tmp_path / "var/lib/forerun")}

    with started(line.replace(" /var/", f" {tmp_path}/var/").split(), path) as port:
        body = {"model": "tiny", "prompt": "the cat sat on a mat " * 5, "max_tokens": 8}
        assert status_of(port, "/v1/completions", "wrong", body) == 401
        assert status_of(port, "/v1/completions", "right", body) == 200
    caches = tmp_path / "var/cache/forerun"
    assert any(caches.glob("learned*"))
    assert any(path.is_file() and path.stat().st_size for path in caches.glob("prompts/**/*"))


def test_systemd_accepts_the_unit(build, tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("ExecStart=", f"ExecStart={build.absolute()}/"))
    done = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True
    )
    assert done.returncode == 0 and UNIT.name not in done.stderr, done.stderr
    scoring = ["systemd-analyze", "security", "--offline=yes", "--threshold=20", unit]
    subprocess.run(scoring, capture_output=True, check=True)
    user = (UNIT.parent / "sysusers.conf").read_text().split()
    assert [user[1], user[-1]] == [*values("User"), "/var/lib/forerun"]


def test_the_containers_command_needs_a_key(build, tmp_path):
    env = assignments(instructions("ENV"))
    assert f"/dev/null {env['LLAMA_ARG_API_KEY_FILE']}" in DOCKERFILE  # which makes it empty
    assert instructions("EXPOSE") == [env["LLAMA_ARG_PORT"]]
    assert instructions("VOLUME") == [env["HOME"]]
    (tmp_path / "keys").touch()
    env |= {"LLAMA_ARG_API_KEY_FILE": str(tmp_path / "keys"), "HOME": str(tmp_path)}
    env |= {"LLAMA_ARG_HOST": "127.0.0.1", "LLAMA_ARG_PORT": "0", "PATH": str(build.absolute())}
    health, arguments = re.findall(r"\bCMD (.*)", DOCKERFILE)
    command = [json.loads(instructions("ENTRYPOINT")[0])[-1], *json.loads(arguments)]

    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "holds no key" in done.stderr
    with started(command, env | {"LLAMA_API_KEY": "right"}) as port:
        assert [status_of(port, "/v1/models", key) for key in ("wrong", "right")] == [401, 200]
        probe = os.environ | {"LLAMA_ARG_PORT": port}
        subprocess.run(health, shell=True, env=probe, check=True)
    assert subprocess.run(health, shell=True, env=probe).returncode == 1


def test_the_containers_context_is_enough_to_configure(tmp_path):
    context = tmp_path / "context"
    for name in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    (make,) = (line.split() for line in instructions("RUN") if line.startswith("make "))
    steps = subprocess.check_output([*make, "--dry-run"], cwd=context, text=True)
    assert all((context / script).exists() for script in re.findall(r"\btools/\S+", steps))
    assert re.search(r"cpack .* -B (\S+)", steps)[1] in instructions("COPY")[1]

    configure = ["cmake", "-B", "build", "-DFORERUN_CUDA=OFF"]
    subprocess.run(configure, cwd=context, capture_output=True, check=True)
    installs = (context / "build" / "cmake_install.cmake").read_text()
    sources = re.findall(rf'"{re.escape(str(context))}/(?!build/)([^"]+)"', installs)
    assert "LICENSE" in sources
    assert [name for name in sources if not (context / name).exists()] == []
