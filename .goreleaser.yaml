# scripts/release.sh runs this, and sets the variables.
version: 2
project_name: podcreds
dist: dist

snapshot:
  version_template: "{{ .Env.SEMVER }}"

builds:
  - main: ./cmd/podcreds
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X podcreds.io/podcreds/internal/version.Version={{ .Env.VERSION }}"]
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    hooks:
      post: scripts/release.sh plugin-names "{{ .Path }}" "{{ .Env.WORK }}/names/{{ .Os }}_{{ .Arch }}"

archives:
  - id: cli
    name_template: "podcreds_{{ .Env.VERSION }}_{{ .Os }}_{{ .Arch }}"
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      - LICENSE
      - {src: "{{ .Env.WORK }}/names/{{ .Os }}_{{ .Arch }}/kubectl*", strip_parent: true}
  # krew refuses an archive that holds a link, and makes the plugin's name itself.
  - id: krew
    name_template: "podcreds_{{ .Env.VERSION }}_krew_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE]

checksum:
  name_template: "podcreds_{{ .Env.VERSION }}_checksums.txt"
  extra_files:
    - glob: "{{ .Env.WORK }}/assets/*"

krews:
  - ids: [krew]
    short_description: Say why a pod has no AWS credentials
    description: Explains why a pod has no AWS credentials, and checks an installation of podcreds.
    homepage: "{{ .Env.DOWNLOAD_URL }}"
    url_template: "{{ .Env.DOWNLOAD_URL }}/{{ .ArtifactName }}"
    repository: {owner: kubernetes-sigs, name: krew-index}
    skip_upload: true

changelog:
  disable: true
