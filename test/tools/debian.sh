#!/bin/sh
# Usage: debian.sh FOLDER PACKAGE...
# Unpacks Debian packages, non-free ones too, into FOLDER. It installs nothing and needs no root.
# The package "kernel" stands for the current kernel and its headers.
set -eu
out=$1
shift
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
if ! grep -qx ID=debian /etc/os-release; then
	echo "This is not Debian, so $out stays absent and the tests that need it will skip."
	exit 0
fi
echo "Downloading Debian packages into $out..."
apt=$PWD/.cache/apt
mkdir -p "$apt/lists/partial" "$apt/cache/archives/partial"
# shellcheck disable=SC2016 # apt expands these.
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' | awk -v r="$release" '$2 == r { print $1; exit }')
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main contrib non-free non-free-firmware" >"$apt/sources.list"
get() {
	apt-get -qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$apt/lists" \
		-o Dir::Cache="$apt/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}
get update
if [ "$1" = kernel ]; then
	# shellcheck disable=SC2046 # One word a package.
	set -- $(get --simulate -o Dir::State::status=/dev/null install linux-image-amd64 linux-headers-amd64 |
		awk '$1 == "Inst" && $2 ~ /^linux-(image-[0-9]|headers-[0-9]|kbuild)/ { print $2 }')
fi
rm -rf "$out.part"
mkdir -p "$out.part/debs"
(cd "$out.part/debs" && get download "$@")
for deb in "$out.part"/debs/*.deb; do
	dpkg-deb -x "$deb" "$out.part"
done
rm -r "$out.part/debs"
mv "$out.part" "$out"
