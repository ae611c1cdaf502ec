//go:build !linux

package native

func syscallFilter() []byte { return nil }
