version: "2"
run:
  build-tags: [e2e, measure]
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - fatcontext
    - forcetypeassert
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - gosec
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        product:
          files: ["!$test", "!**/test/**"]
          deny:
            - {pkg: podcreds.io/podcreds/test, desc: test code stays out of the product}
            - {pkg: github.com/aws/aws-sdk-go/, desc: the first Go SDK is only a client under test}
            - {pkg: github.com/minio, desc: minio-go is only a client under test}
    gosec:
      excludes:
        - G101 # names of variables and files that hold tokens are not secrets
        - G104 # errcheck covers it
        - G304 # files are named by the operator's flags
    nolintlint:
      require-explanation: true
      require-specific: true
    sloglint:
      no-global: all
      static-msg: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Test code runs programs, reads files and seeds generators by design.
      - path: (^test/|_test\.go$)
        linters: [gosec]
      - path: _test\.go$
        linters: [noctx]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [podcreds.io/podcreds]
