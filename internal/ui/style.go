// Package ui draws worktrees and their sessions on a terminal: as a dashboard,
// and as the live rows of a batch.
package ui

import (
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// style is an SGR parameter. lipgloss is left out on purpose: importing it makes
// every command run `tmux info` and load terminfo before main starts.
type style string

const (
	plain   style = ""
	bold    style = "1"
	faint   style = "2"
	reverse style = "7"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	cyan    style = "36"
)

// palette says whether text is styled. No meaning rests on style alone.
type palette bool

func paletteFor(getenv func(string) string) palette { return getenv("NO_COLOR") == "" }

func (p palette) paint(s style, text string) string {
	if !p || s == plain || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[m"
}

func cut(text string, width int) string { return ansi.Truncate(text, max(width, 0), "…") }

func padRight(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

func padLeft(text string, width int) string {
	return strings.Repeat(" ", max(0, width-ansi.StringWidth(text))) + text
}
