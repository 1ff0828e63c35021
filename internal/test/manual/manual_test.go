package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// read returns the repository's files that end in ext, by their paths.
func read(t *testing.T, ext string) map[string]string {
	root, files := os.DirFS("../../.."), map[string]string{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != "." && strings.HasPrefix(entry.Name(), ".") && entry.IsDir() {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ext {
			return err
		}
		text, err := fs.ReadFile(root, name)
		files[name] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func unindent(text string) string {
	var flush strings.Builder
	for line := range strings.Lines("\n" + text) {
		flush.WriteString(strings.TrimLeft(line, " \t"))
	}
	return flush.String()
}

// The tests compile every Go file, so a block that is part of one compiles too.
func TestGoBlocksAreExcerpts(t *testing.T) {
	var code strings.Builder
	for _, text := range read(t, ".go") {
		code.WriteString(unindent(text))
	}
	blocks := 0
	for name, text := range read(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if blocks++; !strings.Contains(code.String(), strings.TrimRight(unindent(block[1]), " \t")) {
				t.Errorf("%s has a block that is in no Go file:\n%s", name, block[1])
			}
		}
	}
	assert.Positive(t, blocks)
}

func anchors(page string) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := read(t, ".md")
	for name, text := range pages {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "") // a generic call looks like a link
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(prose, -1) {
			target := name
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			_, err := os.Stat("../../../" + target)
			if assert.NoError(t, err, "in %s", name) && link[2] != "" {
				assert.Contains(t, anchors(pages[target]), link[2], "in %s", name)
			}
		}
		if path.Dir(name) == "docs" {
			assert.Contains(t, pages["README.md"], "("+name+")", "the README lists every page")
		}
	}
}
