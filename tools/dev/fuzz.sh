#!/usr/bin/env bash
# Runs libFuzzer on the named targets, or on all, in turn:  fuzz.sh SECONDS [TARGET...]
#
# Each target keeps its corpus, its log and its findings in build/fuzz/runs/TARGET.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The longest input, then the sources whose short strings make the dictionary.
declare -A targets=(
    [gguf]="12000 src/model src/tokenizer/read_gguf.c src/tokenizer/gguf_pre_tokenizers.c src/format/gguf_parts.c"
    [safetensors]="3000 src/model src/format/safetensors.c src/format/folder.c"
    [tokenizer]="2000 src/tokenizer"
    [jinja]="1000 src/chat/jinja src/chat/prompt/request.c"
    [gbnf]="600 src/grammar/syntax/gbnf.c src/grammar/syntax/lexer.c src/grammar/syntax/regex.c"
    [lark]="600 src/grammar/syntax/lark.c src/grammar/syntax/regex.c"
    [regex]="200 src/grammar/syntax/regex.c"
    [schema]="1000 src/grammar/schema"
    [ngram]="4000 src/draft/ngram"
    [habits]="4000 src/draft/neural"
    [prefix]="6000 src/kv"
    [manifest]="2000 src/format/ollama"
    [image]="2000 src/image"
    [reply]="800 src/chat/calls/formats.c src/chat/calls/read_arguments.c"
    [request]="1200 server src/chat/calls/plan.c src/chat/prompt/request.c src/chat/prompt/history.c"
)
fuzzer=build/fuzz/tests/fuzz/fuzz_long
seconds=$1
shift
[ $# -gt 0 ] || set -- "${!targets[@]}"

dictionary() {
    printf '"%s"\n' '\x0a----\x0a' 2147483647 4294967296 9223372036854775807 1e308
    LC_ALL=C grep -rhoP --include='*.c' '"(\\.|[^"\\])*"' "$@" |
        LC_ALL=C grep -P '^"[!-\[\]-~]{2,40}(?<!\.h)"$' | sort -u
}

# Targets write a file for each input, and some flush it.
[ ! -w /dev/shm ] || export TMPDIR=/dev/shm
export ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1

failed=0
for name in "$@"; do
    read -r longest sources <<<"${targets[$name]:?there is no such fuzz target}"
    folder=build/fuzz/runs/$name
    mkdir -p "$folder/corpus"
    "$fuzzer" --target="$name" --seeds="$folder/corpus"
    dictionary $sources >"$folder/dictionary"
    if "$fuzzer" --target="$name" -max_total_time="$seconds" -max_len="$longest" -timeout=40 \
        -rss_limit_mb=3000 -dict="$folder/dictionary" -artifact_prefix="$folder/" \
        "$folder/corpus" >"$folder/log" 2>&1; then
        echo "$name: $(tail -n 1 "$folder/log")"
    else
        echo "$name: FAILED; see $folder/log"
        failed=1
    fi
done
exit $failed
