package docs_test

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func pages(t *testing.T) []string {
	t.Helper()
	return files(t, []string{"."}, ".md")
}

// anchors returns those that GitHub gives a page's headings.
func anchors(page string) (found []string) {
	prose, _ := split(read(page))
	for _, heading := range captures(`(?m)^#+ (.*)$`, prose) {
		found = append(found, strings.ReplaceAll(regexp.MustCompile(`[^\pL\pN _-]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return found
}

// TestLinks leaves out links to other sites, which no test may call.
func TestLinks(t *testing.T) {
	linked := set{}
	for _, page := range pages(t) {
		prose, _ := split(read(page))
		for _, link := range captures(`\]\(([^)\s]+)\)`, prose) {
			if strings.Contains(link, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			linked[target] = linked[target] || target != page
			if _, err := fs.Stat(checkout(), target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link)
			} else if anchor != "" && !slices.Contains(anchors(target), anchor) {
				t.Errorf("%s links to %s, which is no heading there", page, link)
			}
		}
	}
	for _, page := range files(t, []string{"docs"}, ".md") {
		if !linked[page] {
			t.Errorf("no page links to %s", page)
		}
	}
}

func TestMakeTargets(t *testing.T) {
	var targets []string
	for _, file := range append(files(t, []string{"."}, ".mk"), "Makefile") {
		targets = append(targets, captures(`(?m)^([a-z0-9-]+):.*## `, read(file))...)
	}
	named := set{}
	for _, page := range pages(t) {
		prose, code := split(read(page))
		commands := code + strings.Join(codeSpans(prose), "\n")
		for _, words := range captures(`(?m)(?:^|&&|;|\$|sudo|=\S+) *make((?: +[a-z][a-z0-9-]*)+)`, commands) {
			for target := range strings.FieldsSeq(words) {
				if named[target] = true; !slices.Contains(targets, target) {
					t.Errorf("%s names make %s, which does not exist", page, target)
				}
			}
		}
	}
	if !named["demo"] || !named["test"] {
		t.Errorf("the docs name only %v", named)
	}
}
