"""Each rule of tools/dev/check_includes.py can fail, and fails for nothing else."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
complaints = runpy.run_path(ROOT / "tools" / "dev" / "check_includes.py")["complaints"]

SOUND = {
    "include/forerun.h": "typedef struct fr_engine fr_engine;\nextern int cpu_tier;\n",
    "include/forerun_tools.h": '#include "forerun.h"\n',
    "src/base/error.h": '#include "forerun.h"\n#include <stdio.h>\n',
    "src/settings/table.c": 'const char *flags = "-c --ctx-size";\n',
    "src/backend/backend.c": "/* on the CPU or with CUDA */\nint tier = cpu_tier;\n",
    "src/backend/check.c": 'say("the CPU differs");\n',
    "src/backend/devices.c": '#include "backend/cpu/cpu.h"\n#include "backend/cuda/cuda.h"\n',
    "src/backend/cpu/cpu.h": "",
    "src/backend/cuda/cuda.h": "#include GIVEN_BY_THE_BUILD\n",
    "src/draft/sizes.h": "enum { MOST = MAX((int)1, (int)fr_tree) };\n",
    "src/draft/tree.h": "typedef struct fr_tree {\n    int a;\n} fr_tree;\n",
    "src/engine/engine.h": "struct fr_engine {\n    int a;\n};\nvoid fr_run(void);\n",
    "src/engine/step.c": 'void fr_run(void)\n{\n    say("UTF-8, -1, python -m x"); // --no\n}\n',
    "server/server.h": '#include "base/error.h"\n// #include "engine/engine.h"\n',
    "cli/main.c": '#include "server/server.h"\n#include <forerun_tools.h>\nchar *a = "--help";\n',
    "tools/replay/replay.c": '#include "draft/tree.h"\n',
    "tests/helper.h": '#include "engine/engine.h"\n',
    "cli/table.def": '#include "engine/engine.h"\n',
}

FAULTS = [
    ("cli/a.c", '#include "engine/engine.h"', "cli/ may use"),
    ("cli/a.c", "  #  include <engine/engine.h>", "cli/ may use"),
    ("cli/a.c", '#include "src/engine/engine.h"', "cli/ may use"),
    ("cli/a.c", '#include "../src/engine/engine.h"', "cli/ may use"),
    ("cli/a.c", '#include "base/../engine/engine.h"', "cli/ may use"),
    ("cli/a.c", '#include /* why not */ \\\n "engine/engine.h"', "cli/ may use"),
    ("cli/a.c", '#define INNER "engine/engine.h"\n#include INNER', "a macro hides"),
    ("cli/a.c", '#include "tests/helper.h"', "cli/ may use"),
    ("cli/a.c", '#include "table.def"', "not checked"),
    ("server/a.inc", '#include "draft/tree.h"', "server/ may use"),
    ("server/a.c", '#include "cli/main.c"', "server/ may use"),
    ("examples/a.c", '#include "base/error.h"', "examples/ may use"),
    ("tools/replay/a.c", '#include "engine/engine.h"', "tools/ may use"),
    ("include/more.h", '#include "base/error.h"', "include/ may use"),
    ("src/base/a.h", '#include "engine/engine.h"', "base lies below"),
    ("src/engine/a.c", '#include "server/server.h"', "engine lies below"),
    ("src/novel/a.c", '#include "base/error.h"', "not a known layer"),
    ("src/model/a.c", '#include "backend/cpu/cpu.h"', "insides are its own"),
    ("src/backend/cuda/a.cu", '#include "../cpu/cpu.h"', "insides are its own"),
    ("src/backend/a.c", "void *device = fr_cuda_open();", "names a device"),
    ("src/backend/a.c", 'bool is = !strcmp(name, "cuda");', "names a device"),
    ("src/backend/a.h", "enum { ON_CPU };", "names a device"),
    ("src/kv/a.h", "typedef int fr_tree;", "fr_tree is defined twice"),
    ("src/kv/a.h", "typedef void (*fr_tree)(int);", "fr_tree is defined twice"),
    ("src/kv/a.h", "#define fr_tree(a) a", "fr_tree is defined twice"),
    ("src/kv/a.h", "enum { FIRST = MAX(1, 2), fr_tree };", "fr_tree is defined twice"),
    ("src/kv/a.c", "const int fr_tree[] = {1};", "fr_tree is defined twice"),
    ("src/kv/a.c", "struct fr_engine {\n};", "fr_engine is defined twice"),
    ("src/kv/a.h", "static inline int *fr_run(int a,\n    int b)\n{\n}", "fr_run is defined twice"),
    ("src/model/a.c", 'say("use --quant");', "names the flag --quant"),
    ("src/model/a.c", 'say("too long (-c)");', "names the flag -c"),
    ("src/settings/a.c", 'say("like --quant");', "names the flag --quant"),
]


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return complaints(root.resolve())


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, SOUND) == []


@pytest.mark.parametrize(("name", "text", "words"), FAULTS)
def test_a_fault_is_found(tmp_path, name, text, words):
    (found,) = check(tmp_path, SOUND | {name: text})
    assert name in found and words in found
