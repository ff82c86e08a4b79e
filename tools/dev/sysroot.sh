#!/usr/bin/env bash
# Unpacks Debian's arm64 packages, and all that they need, into a folder:  sysroot.sh FOLDER PACKAGE...
#
# apt reads this machine's sources, but keeps its lists and downloads apart. So this needs no root,
# and the system's own architectures and packages stay as they are.
set -euo pipefail
sysroot=$(realpath -m "$1")
shift

[ "$(cat "$sysroot/packages.txt" 2>/dev/null)" != "$*" ] || exit 0
if [ -e "$sysroot" ] && [ ! -e "$sysroot/packages.txt" ]; then
    echo "$sysroot exists, and is not a sysroot that this script made" >&2
    exit 1
fi
echo "Unpacking Debian's arm64 libraries in $sysroot" >&2
mkdir -p "$(dirname "$sysroot")"
work=$(mktemp -d "$sysroot.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists,archives}/partial "$work/root"
touch "$work/status"

# The hooks that follow an update look after the system's own caches.
cat >"$work/apt.conf" <<END
#clear APT::Architectures;
#clear APT::Update;
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Dir::Cache "$work";
Dir::State "$work";
Dir::State::status "$work/status";
END
apt-get -qq -c "$work/apt.conf" update --error-on=any
apt-get -qq -c "$work/apt.conf" install --download-only --no-install-recommends "$@"
for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$work/root"; done

# An absolute link would lead out of the folder.
find "$work/root" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$work/root$(readlink "$link")" "$link"
done

echo "$*" >"$work/root/packages.txt"
rm -rf "$sysroot"
mv "$work/root" "$sysroot"
