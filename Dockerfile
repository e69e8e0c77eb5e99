# go-nvml needs cgo, and NVML needs glibc. The base must be at least as new as the build image's glibc.
ARG BUILD_IMAGE=docker.io/library/golang:1.26-bookworm

# This stage is never built. Dependabot reads no ARG, so it updates this line, and a test then names the others to change.
FROM docker.io/library/golang:1.26-bookworm AS watched

FROM --platform=$BUILDPLATFORM $BUILD_IMAGE AS build
ARG TARGETARCH
ARG VERSION
RUN cpu=$(echo "$TARGETARCH" | sed 's/amd64/x86_64/; s/arm64/aarch64/') && \
    command -v "$cpu-linux-gnu-gcc" || \
    { apt-get update && apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH"; }
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build-node ARCH="$TARGETARCH" BIN=/out ${VERSION:+VERSION="$VERSION"}

# Distroless has no version tags, so Dependabot follows the digest.
# For another base, run: make image IMAGE_FLAGS='--build-arg BASE_IMAGE=...'
FROM --platform=$TARGETPLATFORM gcr.io/distroless/base-nossl-debian13:latest@sha256:3a2dbf10c2fdafe5865e2b03a4a3b9b23f2e280229a81730415379b76dc70592
COPY --from=build /out/nri-gpu /out/nri-gpu-hook /out/nri-gpu-kube /usr/local/bin/
COPY LICENSE /usr/share/licenses/nri-gpu/
ENV PATH=/usr/local/bin:/usr/bin:/bin
ENTRYPOINT ["/usr/local/bin/nri-gpu"]
