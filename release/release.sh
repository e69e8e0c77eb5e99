#!/usr/bin/env bash
# The steps of a release. Run them through make, which provides the tools; see docs/releasing.md.
set -euo pipefail

fail() {
	echo "release: $*" >&2
	exit 1
}

number='(0|[1-9][0-9]*)'
[[ ${TAG:-} =~ ^v$number\.$number\.$number(-rc\.$number)?$ ]] ||
	fail "the tag '${TAG:-}' is not a version. TAG must look like v1.2.3 or v1.2.3-rc.1."
[[ ${REPOSITORY:-} =~ ^[A-Za-z0-9_-]+/[A-Za-z0-9._-]+$ ]] ||
	fail "'${REPOSITORY:-}' is not a GitHub repository. REPOSITORY must look like OWNER/NAME."

: "${REGISTRY:=ghcr.io}"
: "${PLUGIN_PLATFORMS:=linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}"
read -ra buildah <<<"${BUILDAH:-buildah}"
read -ra sign_flags <<<"${SIGN_FLAGS:-}"

version=${TAG#v}
owner=${REPOSITORY%/*}
image=$REGISTRY/${owner,,}/nri-gpu
charts=$REGISTRY/${owner,,}/charts
home=https://github.com/$REPOSITORY
# $files is attached to the GitHub release.
work=${RELEASE_DIR:-.cache/release}/$TAG
files=$work/files
index=localhost/nri-gpu-release:$version

# The tarballs, the chart and the plain manifest come from a copy of deploy/ that names this release.
build_packages() {
	local deploy=$work/deploy
	local chart=$deploy/helm/nri-gpu
	cp -r deploy "$deploy"
	sed -i "s/^version: .*/version: $version/; s/^appVersion: .*/appVersion: \"$version\"/" "$chart/Chart.yaml"
	sed -i "s|localhost/nri-gpu|$image|; s|# No image is published.*|# The image of this release.|" \
		"$chart/values.yaml" "$deploy/kustomization.yaml"
	make -s manifest DEPLOY="$deploy"
	make -s packages DEPLOY="$deploy" DIST="$files" VERSION="$version"
	cp "$deploy/nri-gpu.yaml" "$files/"
}

# Usage: sbom SOURCE NAME
sbom() {
	SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet "$1" --source-name "$2" --source-version "$version" \
		--output "spdx-json=$files/$2.spdx.json"
}

build_plugin() {
	local platform name
	cat >"$files/krew-nri-gpu.yaml" <<-EOF
		apiVersion: krew.googlecontainertools.github.com/v1alpha2
		kind: Plugin
		metadata:
		  name: nri-gpu
		spec:
		  version: $TAG
		  homepage: $home
		  shortDescription: See and check the NVIDIA GPUs that nri-gpu serves
		  description: Lists each node's GPUs and their holders, names each fault with its fix, and says why a pod has no GPU.
		  platforms:
	EOF
	for platform in $PLUGIN_PLATFORMS; do
		name=kubectl-nri_gpu-$version-${platform/\//-}
		echo "For $platform:"
		GOOS=${platform%/*} GOARCH=${platform#*/} make -s build-plugin BIN="$work/$name" VERSION="$version"
		cp LICENSE "$work/$name/"
		tar -C "$work/$name" --owner=0 --group=0 -czf "$files/$name.tar.gz" LICENSE kubectl-nri_gpu
		sbom "file:$work/$name/kubectl-nri_gpu" "$name"
		cat >>"$files/krew-nri-gpu.yaml" <<-EOF
			  - selector:
			      matchLabels: {os: ${platform%/*}, arch: ${platform#*/}}
			    uri: $home/releases/download/$TAG/$name.tar.gz
			    sha256: "$(sha256sum "$files/$name.tar.gz" | cut -d ' ' -f 1)"
			    bin: kubectl-nri_gpu
		EOF
	done
}

build_image() {
	local arch
	# An earlier build may have left its index.
	"${buildah[@]}" manifest rm "$index" &>/dev/null || true
	"${buildah[@]}" manifest create "$index"
	for arch in amd64 arm64; do
		make -s image ENGINE="${buildah[*]}" ARCH="$arch" IMAGE="$index-$arch" VERSION="$version" \
			IMAGE_FLAGS="${IMAGE_FLAGS:-} --label org.opencontainers.image.source=$home --label org.opencontainers.image.version=$version"
		"${buildah[@]}" manifest add "$index" "containers-storage:$index-$arch"
		"${buildah[@]}" push --quiet "$index-$arch" "oci:$work/image-$arch"
		sbom "oci-dir:$work/image-$arch" "nri-gpu-image-$version-linux-$arch"
	done
}

build() {
	rm -rf "$work"
	mkdir -p "$work"
	build_packages
	build_plugin
	build_image
	rm "$files/SHA256SUMS"
	(cd "$files" && sha256sum -- *) >"$work/SHA256SUMS"
	mv "$work/SHA256SUMS" "$files/"
	touch "$work/built"
	echo "Built $TAG in $files. Nothing was published."
}

# buildah and Helm read the file that cosign writes, ~/.docker/config.json.
login() {
	cosign login "$REGISTRY" --username "${REGISTRY_USER:?}" --password-stdin <<<"${REGISTRY_PASSWORD:?}"
}

push() {
	local digest
	[[ -e $work/built ]] || fail "$TAG is not built. Run 'make release' first."
	# This comes first, so that nothing is published if signing does not work.
	cosign sign-blob --yes "${sign_flags[@]}" --bundle "$files/SHA256SUMS.sigstore.json" "$files/SHA256SUMS"

	"${buildah[@]}" manifest push --all --digestfile "$work/image-digest" "$index" "docker://$image:$version"
	cosign sign --yes "${sign_flags[@]}" --recursive "$image@$(cat "$work/image-digest")"

	helm push "$files/nri-gpu-$version.tgz" "oci://$charts" 2>&1 | tee "$work/chart-push"
	digest=$(sed -n 's/^Digest: //p' "$work/chart-push")
	cosign sign --yes "${sign_flags[@]}" "$charts/nri-gpu@$digest"

	cat >"$work/notes.md" <<-EOF
		- Image: \`$image:$version@$(cat "$work/image-digest")\`
		- Chart: \`oci://$charts/nri-gpu\`, version \`$version\`, digest \`$digest\`
		- [How to install and verify them]($home/blob/$TAG/docs/releasing.md#use-a-release)
	EOF
}

github() {
	local flags=()
	[[ -e $work/notes.md ]] || fail "$TAG is not pushed. Run 'make release-push' first."
	if [[ $version == *-rc.* ]]; then
		flags=(--prerelease)
	fi
	gh release create "$TAG" --repo "$REPOSITORY" --verify-tag --title "$TAG" --notes-file "$work/notes.md" --generate-notes \
		"${flags[@]}" "$files"/*
}

case ${1:-} in
check) ;;
build) build ;;
login) login ;;
push) push ;;
github) github ;;
*) fail "usage: release.sh check|build|login|push|github" ;;
esac
