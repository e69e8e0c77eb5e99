name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests unpack Debian's packages, so they need Debian. They start containerd and the kubelet,
    # which need the host's cgroups, and a /tmp that is not an overlay.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init --cgroupns=host --volume /tmp
    steps:
      - uses: actions/checkout@v7
        with:
          # The tests of upgrades build the first release from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: .ci/run

  # Builds a whole release on the real base images, and publishes nothing. A tag builds its own.
  rehearse:
    if: github.ref_type != 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: golang:1.26-bookworm
      options: --privileged --volume /var/lib/containers
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: make release TAG=v0.0.0-rc.0 REPOSITORY="$GITHUB_REPOSITORY"
