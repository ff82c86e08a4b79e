#!/usr/bin/env bash
# Gathers gpu-check for a machine that can install nothing:  gpu_kit.sh PYTHON FOLDER
# There, FOLDER/check needs only the driver, a C library as new as this one, and Python with numpy
# and PyYAML.
set -euo pipefail
cd "$(dirname "$0")/../.."
kit=$2
traces=../shared/data/expert-traces
mkdir -p "$kit"/{tools/bench,lib,build/gpu/tests/cuda}

programs=(build/gpu/forerun build/gpu/tests/cuda/test_cuda_*)
cp --parents "${programs[@]}" tools/bench/*.py "$kit"
cp -r "$("$1" -c 'import gguf; print(gguf.__path__[0])')" "$kit/tools/bench"
[ ! -d "$traces" ] || cp -r --no-preserve=mode "$traces" "$kit" # whole, with their credits
ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|resolv)\.so/ {print $3}' | sort -u |
    xargs cp -L -t "$kit/lib"

# Only our own programs get these libraries: Python and PyTorch keep theirs.
for program in "${programs[@]}"; do
    name=$(basename "$program")
    up=$(dirname "$program" | sed 's/[^/][^/]*/../g')
    mv "$kit/$program" "$kit/lib/$name"
    printf '#!/bin/sh\nlib=$(dirname "$0")/%s/lib\n%s\n' "$up" \
        "LD_LIBRARY_PATH=\$lib\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH} exec \"\$lib/$name\" \"\$@\"" \
        >"$kit/$program"
    chmod +x "$kit/$program"
done

cat >"$kit/check" <<'END'
#!/bin/sh
kit=$(dirname "$0")
trace=$kit/expert-traces/qwen3-30b-a3b-k6.txt
case " $* " in
*" --rehearse "*) ;; # which has a short trace of its own
*) [ ! -e "$trace" ] || set -- --trace "$trace" "$@" ;;
esac
exec "${PYTHON:-python3}" "$kit/tools/bench/gpu_check.py" "$@"
END
chmod +x "$kit/check"
echo "Copy $kit to the machine with the GPU, and run its file 'check' there."
