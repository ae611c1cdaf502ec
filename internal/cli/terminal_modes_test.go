package cli

import (
	"strings"
	"testing"
)

func TestModesLeftChangedArePutBack(t *testing.T) {
	for written, want := range map[string]string{
		"plain \x1b[1mtext\x1b[m":                   "",
		"\x1b[?1049h\x1b[?25l\x1b[?25h\x1b[?1049l":  "",
		"\x1b[>1u\x1b[>4;2m\x1b[<u\x1b[>4m":         "",
		"\x1b[?1049;1000h\x1b[?25l\x1b[>1u\x1b[?5h": "\x1b[<u\x1b[?1000l\x1b[?1049l\x1b[?25h\x1b[m",
	} {
		var screen strings.Builder
		keeper := newModeKeeper(&screen)
		for _, b := range []byte(written) {
			_, _ = keeper.Write([]byte{b})
		}
		if keeper.restore(); screen.String() != written+want {
			t.Errorf("after %q the terminal got %q", written, screen.String())
		}
	}
}

func FuzzModeKeeperPassesEverythingOn(f *testing.F) {
	f.Add("\x1b[?" + strings.Repeat("1;", 100) + "h\x1b]" + strings.Repeat("x", 1<<17))
	f.Add("\x1b[>" + strings.Repeat("9", 100) + ":m\xf0\x9f\x1bP" + strings.Repeat(";", 100) + "q")
	f.Fuzz(func(t *testing.T, written string) {
		var screen strings.Builder
		if _, _ = newModeKeeper(&screen).Write([]byte(written)); screen.String() != written {
			t.Errorf("%q became %q", written, screen.String())
		}
	})
}
