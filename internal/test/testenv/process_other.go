//go:build !unix

package testenv

import (
	"os"
	"os/exec"
)

var freezeSignal, thawSignal os.Signal

// DropRoot does nothing on a system without root.
func DropRoot(*exec.Cmd, string) error { return nil }
