//go:build !unix

package cli

import (
	"os"
	"os/exec"
)

func notifyResize(chan<- os.Signal) {}

func leaveTerminal(*exec.Cmd) error {
	return usagef("--detach does not work on Windows; run git pcc in WSL")
}

func inherited(int) *os.File { return nil }
