// Package docs_test checks the documentation against the code.
package docs_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"podcreds.io/podcreds/test/tools"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func checkout() fs.FS { return os.DirFS(must(tools.Root())) }

func read(name string) string { return string(must(fs.ReadFile(checkout(), name))) }

// files returns the checkout's own files below the directories that have one of the suffixes.
func files(t *testing.T, dirs []string, suffixes ...string) (names []string) {
	t.Helper()
	for _, dir := range dirs {
		err := fs.WalkDir(checkout(), dir, func(name string, entry fs.DirEntry, err error) error {
			switch base := filepath.Base(name); {
			case err != nil:
				return err
			case entry.IsDir() && name != dir && (base[0] == '.' || slices.Contains([]string{"node_modules", "bin", "dist"}, base)):
				return fs.SkipDir
			case slices.Contains(suffixes, filepath.Ext(name)):
				names = append(names, name)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return names
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func codeSpans(text string) []string { return captures("`([^`]+)`", text) }

// split separates a page's fenced code from its prose.
func split(page string) (prose, code string) {
	var parts [2]strings.Builder
	fenced := 0
	for line := range strings.Lines(page) {
		if strings.HasPrefix(strings.TrimSpace(line), "```") {
			fenced = 1 - fenced
			continue
		}
		parts[fenced].WriteString(line)
	}
	return parts[0].String(), parts[1].String()
}

// row is a table row of the reference whose first cell names something.
type row struct {
	heading string
	cells   []string
}

// reference returns the rows in one of its second-level sections.
func reference(section string) (rows []row) {
	var current, heading string
	for line := range strings.Lines(read("docs/reference.md")) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "## "):
			current = line[3:]
		case strings.HasPrefix(line, "### "):
			heading = line[4:]
		case current == section && strings.HasPrefix(line, "| `"):
			rows = append(rows, row{heading, strings.Split(line, "|")[1:]})
		}
	}
	return rows
}

type set map[string]bool

// agree reports what either side lacks.
func agree(t *testing.T, code, docs set) {
	t.Helper()
	if len(code) == 0 {
		t.Fatal("found nothing in the code")
	}
	for _, item := range slices.Sorted(maps.Keys(code)) {
		if !docs[item] {
			t.Errorf("docs/reference.md lacks: %s", item)
		}
	}
	for _, item := range slices.Sorted(maps.Keys(docs)) {
		if !code[item] {
			t.Errorf("docs/reference.md has what the code lacks: %s", item)
		}
	}
}
