version: 2
updates:
  - package-ecosystem: gomod
    directory: /
    schedule: {interval: weekly}
    groups:
      kubernetes:
        patterns: [k8s.io/*, sigs.k8s.io/*]

  # Two entries must not share a folder, so these are named one by one.
  # Dependabot skips an indirect requirement unless it is allowed, and Go marks a tool's module as one.
  - package-ecosystem: gomod
    directories:
      - /test/tools/cni
      - /test/tools/containerd
      - /test/tools/nvidia
      - /test/tools/runc
      - /test/tools/talos
    schedule: {interval: monthly}
    allow:
      - dependency-type: direct
      - dependency-name: github.com/containerd/containerd/v2
      - dependency-name: github.com/containernetworking/plugins
      - dependency-name: github.com/NVIDIA/k8s-device-plugin
      - dependency-name: github.com/NVIDIA/nvidia-container-toolkit
      - dependency-name: github.com/opencontainers/runc
    groups:
      kubernetes:
        patterns: [k8s.io/*, sigs.k8s.io/*]

  # The oldest containerd that we support stays on 2.0.x.
  - package-ecosystem: gomod
    directory: /test/tools/containerd-2.0
    schedule: {interval: monthly}
    allow:
      - dependency-name: github.com/containerd/containerd/v2
    ignore:
      - dependency-name: github.com/containerd/containerd/v2
        versions: ['>= 2.1.0']

  - package-ecosystem: github-actions
    directories: [/, /.github/actions/setup]
    schedule: {interval: weekly}
    groups:
      actions:
        patterns: ['*']

  - package-ecosystem: docker
    directory: /
    schedule: {interval: weekly}
