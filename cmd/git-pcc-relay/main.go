// Command git-pcc-relay is the relay by itself, for a sandbox that cannot run
// the host's git-pcc: a Linux container on a Mac, say.
package main

import (
	"os"

	"github.com/parallel-cc/git-pcc/internal/relay"
)

func main() {
	args := os.Args[1:]
	if len(args) > 0 && args[0] == relay.Argument {
		args = args[1:]
	}
	os.Exit(relay.Main(args))
}
