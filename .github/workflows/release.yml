name: Release

# Every tag, so that a misspelt one is refused aloud.
on:
  push:
    tags: ['**']

permissions:
  contents: read

concurrency: release-${{ github.ref }}

env:
  TAG: ${{ github.ref_name }}
  REPOSITORY: ${{ github.repository }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make release-check

  test:
    needs: check
    uses: ./.github/workflows/ci.yml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write # The GitHub release.
      packages: write # The image and the chart.
      id-token: write # Keyless signing.
    # The tarballs are linked against the same glibc as in the tests. buildah needs the options.
    container:
      image: golang:1.26-bookworm
      options: --privileged --volume /var/lib/containers
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: make release
      - run: make release-login
        env:
          REGISTRY_USER: ${{ github.actor }}
          REGISTRY_PASSWORD: ${{ github.token }}
      - run: make release-push
      - run: make release-github
        env:
          GH_TOKEN: ${{ github.token }}
