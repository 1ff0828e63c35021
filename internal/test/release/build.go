// Package release guards the two promises of docs/architecture.md. Its tests compare this checkout with
// the first release, and [Start] lets any test run a real server of that release on a store of its choice.
package release

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	_ "embed" // for the server's source
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

const (
	commit = "f2aff44aa55048f37ea5772d2de6c7156763f238"
	module = "github.com/idempotency/idempotency"
)

//go:embed app/app.go
var appSource string

const mainSource = `package main

import (
	"fmt"
	"os"

	"` + module + `/app"
)

func main() { fmt.Fprintln(os.Stderr, app.Main("release", os.Args[1:])) }
`

var errNoHistory = errors.New("git, and a clone that has the first release's commit")

// program returns the path of the first release's server. It is kept in the checkout's
// .bin, which git ignores, so that one build serves every package's tests.
var program = sync.OnceValues(func() (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(commit + runtime.Version() + runtime.GOOS + runtime.GOARCH + appSource + mainSource))
	path := filepath.Join(root, ".bin", fmt.Sprintf("release-%x.exe", sum[:6]))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	return path, build(root, path)
})

func build(root, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), "source-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := extract(root, dir); err != nil {
		return err
	}
	for folder, source := range map[string]string{"app": appSource, "server": mainSource} {
		if err := os.Mkdir(filepath.Join(dir, folder), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, folder, folder+".go"), []byte(source), 0o644); err != nil {
			return err
		}
	}
	if _, err := run(dir, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "built", "./server"); err != nil {
		return err
	}
	return os.Rename(filepath.Join(dir, "built"), path) // in one step, since another test binary may be building it too
}

// extract writes the first release's source to dir.
func extract(root, dir string) error {
	if _, err := run(root, "git", "cat-file", "-e", commit); err != nil {
		return errNoHistory
	}
	archive, err := run(root, "git", "archive", "--format=zip", "-0", commit)
	if err != nil {
		return err
	}
	files, err := zip.NewReader(strings.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	return os.CopyFS(dir, files)
}

// checkout returns the root module's folder, from the tests of a nested module too.
func checkout() (string, error) {
	dir, err := run(".", "go", "list", "-m", "-f", "{{.Dir}}", module)
	return strings.TrimSpace(dir), err
}

func run(dir, name string, args ...string) (stdout string, err error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "GOWORK=off"), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), nil
}
