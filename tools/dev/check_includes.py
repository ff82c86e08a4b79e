"""Checks the rules of docs/internals/architecture.md that a compiler cannot.

Each include is resolved as the compiler would resolve it. Every file that may be included is held
to a rule at least as strict as its includer's, so no header can be reached by way of another.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# Lowest first. A folder of src/ may use those before it.
LAYERS = [
    *("base", "settings", "format", "image", "hub", "tokenizer"),
    *("backend", "kv", "experts", "model", "vision", "quantize", "grammar", "sample", "chat"),
    *("draft", "engine", "embed", "runtime", "measure"),
]

# What the other folders may include, beside their own files.
FRONT_END = ("include/", "src/base/")
OUTSIDE = {
    "include": (),
    "examples": ("include/",),
    "server": FRONT_END,
    "cli": (*FRONT_END, "server/"),
    "tools": (*FRONT_END, "src/draft/"),  # they fit the n-gram drafter's ranker to its features
}

DEVICES = ("cpu", "cuda")
REGISTRY = "src/backend/devices.c"  # the one file that names them
SYSTEMS = ["src/base/darwin.c", "src/base/linux.c"]  # of which a build has one

SOURCES = (".c", ".h", ".cu", ".cuh", ".inc")
LEXEME = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
INCLUDE = re.compile(r"^[ \t]*(?:#|%:)[ \t]*(?:include|import)\w*[ \t]*(.*\S)", re.MULTILINE)
FLAG = re.compile(r"(?:^|(?<=[ (`'\"]))(?<!python )(--[a-z][a-z-]+|-[a-z]{1,5})(?![\w-])")

# These rely on clang-format, which starts each definition at the margin.
DEFINITIONS = re.compile(
    r"""^\#\s*define\ (\w+)
      | ^(?:typedef\ )?(?:struct|union|enum)\ (\w+)\ \{
      | ^\}\ (\w+);
      | ^typedef\ (?!struct\ \w+\ \w+;)[^;({]*?(?:\(\*(\w+)\)|(\w+)(?:\[\w*\])*;)
      | ^\w[^;(){}=\#]*?(\w+)\([^;{}]*\)\n\{
      | ^\w[^;(){}=\#]*?(\w+)(?:\[\w*\])*\ =(?!=)""",
    re.MULTILINE | re.VERBOSE,
)
ENUM = re.compile(r"\benum(?: \w+)? \{([^}]*)\}")


def without_comments(text: str) -> str:
    spliced = text.replace("\\\n", "")
    return LEXEME.sub(lambda found: " " if found[0][0] == "/" else found[0], spliced)


def resolve(root: Path, source: str, spelling: str) -> str | None:
    """The project's file that an include means, as a path from the root."""
    near = [(root / source).parent] if spelling[0] == '"' else []
    for folder in (*near, root / "include", root / "src", root):
        path = folder / spelling[1:-1]
        if path.is_file() and path.resolve().is_relative_to(root):
            return os.path.relpath(path.resolve(), root)
    return None


def device_of(path: str) -> str | None:
    return next((name for name in DEVICES if path.startswith(f"src/backend/{name}/")), None)


def objection(source: str, header: str) -> str | None:
    """Why `source` may not include `header`."""
    top, layer = source.split("/")[:2]
    if not header.endswith(SOURCES):
        return "files of that kind are not checked"
    if top != "src":
        allowed = (f"{top}/", *OUTSIDE[top])
        return None if header.startswith(allowed) else f"{top}/ may use {', '.join(allowed)}"
    if layer not in LAYERS:
        return f"src/{layer} is not a known layer"
    below = (f"src/{name}/" for name in LAYERS[: LAYERS.index(layer) + 1])
    if not header.startswith(("include/", *below)):
        return f"{layer} lies below it"
    if device_of(header) not in (None, device_of(source)) and source != REGISTRY:
        return "a device's insides are its own"
    return None


def wrong_includes(root: Path, sources: dict[str, str]) -> Iterator[str]:
    macros = set(re.findall(r"#\s*define\s+(\w+)", "\n".join(sources.values())))
    for source, text in sources.items():
        for spelling in INCLUDE.findall(text):
            header = resolve(root, source, spelling)
            if spelling.split("(")[0] in macros:  # one that the build defines names its own files
                yield f"{source}: may not include {spelling}: a macro hides which file it is"
            elif header and (reason := objection(source, header)):
                yield f"{source}: may not include {header}: {reason}"


def named_devices(sources: dict[str, str]) -> Iterator[str]:
    """A public name, such as the setting cpu_tier, may pass through, and a message may say CPU."""
    public = set(re.findall(r"\w+", sources.get("include/forerun.h", "")))
    word = re.compile(rf"\w*(?:{'|'.join(DEVICES)})\w*", re.IGNORECASE)
    for source, text in sources.items():
        is_neutral = os.path.dirname(source) == "src/backend" and source != REGISTRY
        code = LEXEME.sub(lambda literal: literal[0].replace("the CPU", ""), text)
        if is_neutral and set(word.findall(code)) - public:
            yield f"{source}: names a device, which only {REGISTRY} may"


def names_defined(text: str) -> set[str]:
    code = re.sub(r"FR_PRINTF\(\d+, \d+\)", "", LEXEME.sub('""', text))
    names = {name for groups in DEFINITIONS.findall(code) for name in groups}
    for members in ENUM.findall(code):
        for _ in range(members.count("(")):  # a macro's arguments have commas too
            members = re.sub(r"\([^()]*\)", "", members)
        names.update(re.findall(r"(?:^|,)\s*(\w+)", members))
    return {name for name in names if name.lower().startswith("fr_")}


def names_defined_twice(sources: dict[str, str]) -> Iterator[str]:
    places = defaultdict(list)
    for source, text in sources.items():
        for name in names_defined(text):
            places[name].append(source)
    for name, paths in sorted(places.items()):
        if len(paths) > 1 and paths != SYSTEMS:
            yield f"{name} is defined twice: {' and '.join(paths)}"


def named_flags(sources: dict[str, str]) -> Iterator[str]:
    """Python and C have no flags. Only the table of settings holds them, as nothing but flags."""
    for source, text in sources.items():
        for literal in LEXEME.findall(text) if source.startswith("src/") else []:
            flags = FLAG.findall(literal[1:-1])
            is_spelling = source.startswith("src/settings/") and literal.startswith('"-')
            if flags and not is_spelling:
                yield f"{source}: names the flag {flags[0]}, where a setting belongs"


def complaints(root: Path) -> list[str]:
    sources = {
        str(path.relative_to(root)): without_comments(path.read_text(encoding="utf-8"))
        for folder in ("src", *OUTSIDE)
        for path in sorted((root / folder).rglob("*"))
        if path.suffix in SOURCES
    }
    return [
        *wrong_includes(root, sources),
        *named_devices(sources),
        *names_defined_twice(sources),
        *named_flags(sources),
    ]


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[2]
    found = complaints(root.resolve())
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
