package install

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	// With these, a change to the library keeps go test from reusing an old result.
	_ "github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testenv"
	_ "github.com/idempotency/idempotency/sqlstore"
	_ "github.com/idempotency/idempotency/webhook"
)

const module = "github.com/idempotency/idempotency"

func TestInstall(t *testing.T) {
	testenv.Slow(t)
	m := newMachine(t)
	t.Run("from a clone", func(t *testing.T) { t.Parallel(); fromAClone(m.newUser(t)) })
	t.Run("from a git URL", func(t *testing.T) { t.Parallel(); fromAGitURL(m.newUser(t)) })
	t.Run("from a module zip", func(t *testing.T) { t.Parallel(); fromAZip(m.newUser(t)) })
	t.Run("adapters", func(t *testing.T) { t.Parallel(); eachAdapter(t, m) })
}

func fromAClone(u *user) {
	// The README's commands.
	u.run("git", "clone", fileURL(u.repo), "../idempotency")
	u.run("go", "mod", "edit", "-replace", module+"=../idempotency")
	u.run("go", "get", module+"@v0.0.0")
	u.checkApp()
}

func fromAGitURL(u *user) {
	u.useGitURL()
	u.run("go", "get", module+"@main")
	u.checkApp()
}

func fromAZip(u *user) {
	const version = "v0.1.0"
	t, proxy := u.t, u.t.TempDir()
	versions := filepath.Join(proxy, module, "@v")
	write(t, filepath.Join(versions, "list"), version)
	write(t, filepath.Join(versions, version+".info"), `{"Version":"`+version+`"}`)
	write(t, filepath.Join(versions, version+".mod"), u.run("git", "-C", u.repo, "show", "main:go.mod"))
	archive := []string{"-C", u.repo, "archive", "--prefix", module + "@" + version + "/", "-o", filepath.Join(versions, version+".zip"), "main"}
	for file := range strings.Lines(u.run("git", "-C", u.repo, "ls-files", "*/go.mod")) {
		archive = append(archive, ":!"+path.Dir(file)) // a zip leaves nested modules out
	}
	u.run("git", archive...)

	u.env = append(u.env, "GOPROXY="+fileURL(proxy)+","+u.downloads)
	u.run("go", "get", module+"@"+version)
	u.runApp()
}

// A machine has no network, and a module cache of its own, so that no made-up version reaches the real one.
type machine struct {
	env       []string
	repo      string   // a repository of the checkout as it is now, committed or not
	downloads string   // a GOPROXY of what the real module cache holds
	compiled  []string // the library's dependencies, as module=folder in the real module cache
}

func newMachine(t *testing.T) machine {
	if _, err := exec.LookPath("git"); err != nil {
		testenv.Missing(t, "git")
	}
	checkout, err := filepath.Abs("../../..")
	require.NoError(t, err)
	m := machine{repo: t.TempDir(), downloads: fileURL(filepath.Join(goTool(t, "env", "GOMODCACHE"), "cache", "download"))}
	m.compiled = dependencies(t, checkout)
	// In a git hook, the GIT_ settings name the real repository.
	m.env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "GIT_") })
	m.env = append(m.env, "GOENV=off", "GOCACHE="+goTool(t, "env", "GOCACHE"), "GOMODCACHE="+t.TempDir(), "GOPROXY="+m.downloads,
		"GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=", "GOWORK=off", "GOTOOLCHAIN=local",
		"GOFLAGS=-modcacherw -buildvcs=false "+os.Getenv("GOFLAGS"),
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file")

	u := &user{m, t, m.repo}
	u.run("git", "init", "--bare", "--initial-branch", "main")
	_, _ = u.try("git", "fetch", checkout, "HEAD:main") // the history, where there is one, for the commit that the adapters require
	u.run("git", "--git-dir", m.repo, "--work-tree", checkout, "add", "--all")
	u.run("git", "--git-dir", m.repo, "--work-tree", checkout,
		"-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--allow-empty", "--message", "Snapshot")
	return m
}

// A user has a module of their own, in dir.
type user struct {
	machine
	t   *testing.T
	dir string
}

func (m machine) newUser(t *testing.T) *user {
	m.env = slices.Clone(m.env)
	u := &user{m, t, filepath.Join(t.TempDir(), "app")}
	require.NoError(t, os.CopyFS(u.dir, os.DirFS("testdata/app")))
	u.run("go", "mod", "init", "example.com/app")
	return u
}

// useGitURL has git fetch the module's address from the machine's repository.
func (u *user) useGitURL() {
	u.env = append(u.env, "GONOPROXY="+module, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url."+fileURL(u.repo)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
}

// checkApp is for a way of installing that brings no fewer files than a zip does. Only a full test compiles them again.
func (u *user) checkApp() {
	if testenv.Full() {
		u.runApp()
	} else {
		u.checkImports()
	}
}

func (u *user) runApp() {
	u.checkImports()
	assert.Equal(u.t, "charge 1\ncharge 1\n", u.compile("run", "."))
}

func (u *user) checkImports() {
	built := u.run("go", "list", "-deps", "./...") // it fails unless go.mod and go.sum are complete
	for _, ours := range []string{"testify", "miniredis", "pgx", "modernc.org"} {
		assert.NotContains(u.t, built, ours, "what our tests use must not reach a user's program")
	}
}

// compile runs go build or go run.
func (u *user) compile(verb, pkg string) (stdout string) {
	// Compiling go-redis anew takes most of a minute. In its usual folder, and with this test's GOFLAGS, it is in the build cache.
	edit := []string{"mod", "edit"}
	for _, dependency := range u.compiled {
		edit = append(edit, "-replace", dependency)
	}
	u.run("go", edit...)
	return u.run("go", verb, "-gcflags", module+"/...=-N -l -dwarf=false", pkg)
}

func (u *user) run(program string, args ...string) (stdout string) {
	u.t.Helper()
	stdout, err := u.try(program, args...)
	require.NoError(u.t, err)
	return stdout
}

func (u *user) try(program string, args ...string) (stdout string, err error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = u.dir, u.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), nil
}

// dependencies returns the other modules that the package in dir imports, as module=folder in the real module cache.
func dependencies(t *testing.T, dir string) []string {
	const format = "{{with .Module}}{{if not (or .Main .Replace)}}{{.Path}}={{.Dir}}{{end}}{{end}}"
	return slices.Compact(strings.Split(goTool(t, "list", "-C", dir, "-deps", "-f", format), "\n"))
}

// goTool runs go in the checkout, with the real settings.
func goTool(t *testing.T, args ...string) string {
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}

func fileURL(file string) string {
	return "file:///" + strings.TrimPrefix(filepath.ToSlash(file), "/")
}

func write(t *testing.T, file, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
	require.NoError(t, os.WriteFile(file, []byte(text), 0o644))
}
