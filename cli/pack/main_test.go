package main

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// test/cli unpacks and runs a tar archive.
func TestWindowsGetsAZipWithBothNames(t *testing.T) {
	stage := t.TempDir()
	if err := os.WriteFile(filepath.Join(stage, "podcreds.exe"), []byte("program"), 0o600); err != nil {
		t.Fatal(err)
	}
	data, extension, err := archive(stage, "windows")
	if err != nil || extension != ".zip" {
		t.Fatal(extension, err)
	}
	files, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"podcreds.exe", "kubectl-podcreds.exe"} {
		if content, err := fs.ReadFile(files, name); string(content) != "program" {
			t.Errorf("%s: %q, %v", name, content, err)
		}
	}
}
