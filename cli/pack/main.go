// Command pack builds the CLI's release archives for `make dist`. It is in Go
// because tar, zip and sha256sum differ between the systems that run make.
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	flags := flag.NewFlagSet("pack", flag.ContinueOnError)
	dir, version, ldflags := flags.String("dir", "dist", "where to write"), flags.String("version", "dev", "for file names"), flags.String("ldflags", "", "for go build")
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	if err := os.MkdirAll(*dir, 0o750); err != nil {
		return err
	}
	var sums bytes.Buffer
	for _, platform := range flags.Args() {
		system, arch, ok := strings.Cut(strings.ToLower(platform), "/")
		if !ok {
			return fmt.Errorf("%q is not a platform such as linux/amd64", platform)
		}
		data, extension, err := release(ctx, system, arch, *ldflags)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		name := fmt.Sprintf("podcreds_%s_%s_%s%s", *version, system, arch, extension)
		if err := publish(*dir, name, data); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(data), name)
	}
	return publish(*dir, "podcreds_"+*version+"_checksums.txt", sums.Bytes())
}

func publish(dir, name string, data []byte) error {
	fmt.Println(filepath.Join(dir, name))
	return os.WriteFile(filepath.Join(dir, name), data, 0o644) //nolint:gosec // Releases are public.
}

func release(ctx context.Context, system, arch, ldflags string) (data []byte, extension string, err error) {
	stage, err := os.MkdirTemp("", "podcreds-dist-")
	if err != nil {
		return nil, "", err
	}
	defer os.RemoveAll(stage)
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags", ldflags, "-o", stage, "./cmd/podcreds") //nolint:gosec // The Makefile gives the flags.
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch), os.Stderr
	if err := build.Run(); err != nil {
		return nil, "", err
	}
	licence, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, "", err
	}
	if err := os.WriteFile(filepath.Join(stage, "LICENSE"), licence, 0o644); err != nil { //nolint:gosec // Releases are public.
		return nil, "", err
	}
	return archive(stage, system)
}

// archive gives the program in stage its plugin names, and packs the directory.
func archive(stage, system string) (data []byte, extension string, err error) {
	var out bytes.Buffer
	if system == "windows" {
		// A link needs a privilege there, so the archive holds the program twice.
		packed := zip.NewWriter(&out)
		err = errors.Join(os.Link(filepath.Join(stage, "podcreds.exe"), filepath.Join(stage, "kubectl-podcreds.exe")), packed.AddFS(os.DirFS(stage)), packed.Close())
		return out.Bytes(), ".zip", err
	}
	for _, name := range []string{"kubectl-podcreds", "kubectl_complete-podcreds"} {
		err = errors.Join(err, os.Symlink("podcreds", filepath.Join(stage, name)))
	}
	compressed := gzip.NewWriter(&out)
	packed := tar.NewWriter(compressed)
	err = errors.Join(err, packed.AddFS(os.DirFS(stage)), packed.Close(), compressed.Close())
	return out.Bytes(), ".tar.gz", err
}
