package testenv

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Commit returns a folder, not to be changed, with the files that the repository at root had at a commit.
// It stays in the user's cache, because Go's build cache serves only a package that is in the same folder as last time.
func Commit(tb testing.TB, root, hash string) (dir string) {
	tb.Helper()
	check := func(err error) {
		if err != nil {
			tb.Fatalf("cannot unpack commit %s: %v", hash, err)
		}
	}
	archive, err := exec.CommandContext(tb.Context(), "git", "-C", root, "archive", "--format=zip", "-0", hash).Output()
	if err != nil {
		Missing(tb, "git, and a clone that has commit "+hash)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = tb.TempDir()
	}
	dir = filepath.Join(cache, "idempotency-tests", hash)
	if exists(dir) {
		return dir
	}

	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(err)
	check(os.MkdirAll(filepath.Dir(dir), 0o755))
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	check(err)
	defer os.RemoveAll(partial)
	check(os.CopyFS(partial, files))
	if err := os.Rename(partial, dir); !exists(dir) { // another test may have been faster
		check(err)
	}
	return dir
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
