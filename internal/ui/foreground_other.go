//go:build !unix

package ui

import "os"

func inForeground(*os.File) bool { return true }
