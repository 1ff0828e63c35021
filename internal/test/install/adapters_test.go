package install

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testenv"
)

// eachAdapter installs each module in contrib, in the two ways that docs/routers.md gives.
func eachAdapter(t *testing.T, m machine) {
	files, err := filepath.Glob("../../../contrib/*/go.mod")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		dir := filepath.Dir(file)
		folder := "/contrib/" + filepath.Base(dir)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			goTool(t, "-C", dir, "mod", "download") // the machine has only what the real module cache has
			m := m
			m.compiled = dependencies(t, dir)
			newImporter := func(t *testing.T) *user {
				u := m.newUser(t)
				write(t, filepath.Join(u.dir, "adapter.go"), "package main\n\nimport _ \""+module+folder+"\"\n")
				return u
			}
			t.Run("from a clone", func(t *testing.T) { adapterFromAClone(newImporter(t), folder) })
			t.Run("from a git URL", func(t *testing.T) { adapterFromAGitURL(newImporter(t), folder, requiredVersion(t, file)) })
		})
	}
}

func adapterFromAClone(u *user, folder string) {
	u.run("git", "clone", "--depth", "1", fileURL(u.repo), "../idempotency")
	u.run("go", "mod", "edit", "-replace", module+"=../idempotency")
	u.run("go", "get", module+"@v0.0.0")
	u.run("go", "mod", "edit", "-replace", module+folder+"=../idempotency"+folder)
	u.run("go", "get", module+folder+"@v0.0.0")
	u.checkImports()
}

func adapterFromAGitURL(u *user, folder, version string) {
	commit := version[strings.LastIndex(version, "-")+1:]
	u.compiled = append(slices.Clip(u.compiled), module+"@"+version+"="+testenv.Commit(u.t, u.repo, commit))
	u.useGitURL()
	// Alone, it brings the commit that it requires. If it does not compile with that, run make pin.
	u.run("go", "get", module+folder+"@main")
	u.compile("build", module+folder)

	u.run("go", "get", module+"@main", module+folder+"@main")
	u.checkImports()
}

func requiredVersion(t *testing.T, goMod string) string {
	text, err := os.ReadFile(goMod)
	require.NoError(t, err)
	found := regexp.MustCompile(regexp.QuoteMeta(module) + ` (v0\.0\.0-\d{14}-\w{12})`).FindSubmatch(text)
	require.NotNil(t, found, "%s requires a version of the root module that importers cannot get; run make pin", goMod)
	return string(found[1])
}
