package worktree

import (
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/parallel-cc/git-pcc/config"
)

const pinFile = "pin.json"

type pinRecord struct {
	Version  int    `json:"version"`
	Provider string `json:"provider"`
}

// Pin returns the provider that the worktree is pinned to, or "".
func (w Worktree) Pin() (string, error) {
	var pin pinRecord
	err := w.load(pinFile, &pin)
	return pin.Provider, err
}

// SetPin pins the worktree to a provider; "" unpins it.
func (w Worktree) SetPin(provider string) error {
	return w.store(pinFile, pinRecord{Version: 1, Provider: provider})
}

// Choices are the ways to name a provider, strongest first.
type Choices struct {
	Flag, Env, Pin string
	Rules          []config.Rule
	Default        string
}

// Mapping is the provider that a worktree gets, and why.
type Mapping struct {
	// Provider is empty when discovery decides.
	Provider string
	// Source is "--provider", "SANDBOX_PROVIDER", "pin", "defaultProvider",
	// "discovery", or a rule, as in "rule branch spike/**".
	Source string
}

// Map takes the first choice that applies to the worktree.
func Map(wt Worktree, choices Choices) Mapping {
	for _, mapping := range []Mapping{
		{choices.Flag, "--provider"},
		{choices.Env, "SANDBOX_PROVIDER"},
		{choices.Pin, "pin"},
		firstRule(wt, choices.Rules),
		{choices.Default, "defaultProvider"},
	} {
		if mapping.Provider != "" {
			return mapping
		}
	}
	return Mapping{Source: "discovery"}
}

func firstRule(wt Worktree, rules []config.Rule) Mapping {
	for _, rule := range rules {
		source, fits := "rule", true
		if rule.Branch != "" {
			source += " branch " + rule.Branch
			fits = wt.Branch != "" && doublestar.MatchUnvalidated(rule.Branch, wt.Branch)
		}
		if rule.Path != "" {
			source += " path " + rule.Path
			fits = fits && pathFits(rule.Path, wt.Path)
		}
		if fits {
			return Mapping{rule.Provider, source}
		}
	}
	return Mapping{}
}

// pathFits matches a relative glob against the end of the path.
func pathFits(glob, path string) bool {
	glob, err := expandHome(glob)
	if err != nil {
		return false
	}
	anchored := filepath.IsAbs(glob)
	glob = filepath.ToSlash(filepath.Clean(glob))
	if !anchored {
		for strings.HasPrefix(glob, "../") {
			glob = glob[len("../"):]
		}
		glob = "**/" + glob
	}
	return doublestar.MatchUnvalidated(glob, filepath.ToSlash(path))
}
