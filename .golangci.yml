version: "2"
run:
  build-tags: [cluster, modules]
linters:
  default: standard
  enable: [contextcheck, errorlint, gocritic, gosec, misspell, modernize, nilerr, nolintlint, revive, unconvert, unparam, usetesting]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprintf, fmt.Fprintln]
    gosec:
      excludes:
        - G115 # System calls and file formats fix these integer sizes.
        - G301 # Containers and user namespaces must be able to read what we write.
        - G302
        - G304 # Opening the host's files by computed paths is the job.
        - G306
        - G703
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - source: '^\s*defer .*(Close|Remove|RemoveAll)\('
        linters: [errcheck]
      # Tests run programs and use seeded random numbers.
      - path: '(^test/|_test\.go$)'
        text: 'G(122|204|404|702)'
formatters:
  enable: [gofumpt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
