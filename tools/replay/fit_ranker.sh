#!/usr/bin/env bash
# Fits the n-gram drafter's ranker, and rewrites its weights.
#
#   fit_ranker.sh MODEL TRACE WARM_CACHE [MODEL TRACE WARM_CACHE ...]
#
# One ranker serves every setting, so each trace is replayed with and without each source of features.
set -euo pipefail
root=$(dirname "$0")/../..
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

count=0
while [ $# -ge 3 ]; do
    for settings in "isolate=true" "" "spec=ngram" "isolate=true spec=recycle" "WARM isolate=true" "WARM"; do
        read -ra words <<<"${settings#WARM}"
        [[ $settings != WARM* ]] || words+=("ngram_static=$3")
        echo "$2 $settings"
        "${BUILD:-$root/build}/replay" "$1" "$2" --rows 8 --examples "$scratch/$((count += 1))" \
            no_auto_draft=true "${words[@]}"
    done
    shift 3
done

weights=$root/src/draft/ngram/ranker_weights.c
"${PYTHON:-python3}" "$root/tools/replay/fit_ranker.py" "$scratch"/* >"$scratch/.weights"
clang-format --assume-filename="$weights" <"$scratch/.weights" >"$weights"
