#!/bin/sh
# setup.sh's work on macOS, whose bash is too old for it:  homebrew.sh build|wheel
set -eu

case $1 in
build | wheel) ;;
*)
    echo "This target needs Linux. macOS has make, make demo, make install and make wheel." >&2
    exit 1
    ;;
esac
if ! command -v brew >/dev/null; then
    echo "brew is not on PATH. Install Homebrew, or the packages in docs/guide/install.md." >&2
    exit 0
fi

# Each formula has a link in opt/, even one that Homebrew keeps out of its other folders.
opt=$(brew --prefix)/opt
missing=
command -v cmake >/dev/null || missing="$missing cmake"
for formula in pkgconf curl openssl@3 pcre2 utf8proc xxhash libedit zlib libpng jpeg-turbo webp \
    libexif libevent giflib marked; do
    [ -e "$opt/$formula" ] || missing="$missing $formula"
done
if [ "$1" = wheel ]; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null || missing="$missing python"
fi
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
    echo "Homebrew does not run as root. Run make without sudo first, to install:$missing" >&2
    exit 1
fi
echo "Installing$missing" >&2
exec brew install $missing
