name: Set up
description: Prepares a job's golang container for the tests or for a release.

runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v3
      with:
        init-shell: none
    - shell: bash
      run: |
        # The checkout belongs to the runner's user, and the job is root.
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends buildah gcc-aarch64-linux-gnu gh libc6-dev-arm64-cross
        # The job is a container already, and has no OCI runtime.
        echo BUILDAH_ISOLATION=chroot >>"$GITHUB_ENV"
