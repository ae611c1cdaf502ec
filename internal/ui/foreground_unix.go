//go:build unix

package ui

import (
	"os"

	"golang.org/x/sys/unix"
)

// inForeground is false for a job that the shell has put in the background,
// which would draw over what the user is typing.
func inForeground(terminal *os.File) bool {
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err != nil || group == own
}
