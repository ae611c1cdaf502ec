package worktree

import (
	"testing"

	"github.com/parallel-cc/git-pcc/config"
)

func TestStrongestChoiceWins(t *testing.T) {
	wt := Worktree{Path: "/none/x", Branch: "spike/a/b"}
	choices := Choices{Flag: "f", Env: "e", Pin: "p", Default: "d",
		Rules: []config.Rule{{Branch: "spike/*", Provider: "no"}, {Branch: "spike/**", Provider: "r"}, {Branch: "**", Provider: "later"}}}
	for _, step := range []struct {
		want Mapping
		drop func()
	}{
		{Mapping{"f", "--provider"}, func() { choices.Flag = "" }},
		{Mapping{"e", "SANDBOX_PROVIDER"}, func() { choices.Env = "" }},
		{Mapping{"p", "pin"}, func() { choices.Pin = "" }},
		{Mapping{"r", "rule branch spike/**"}, func() { wt.Branch = "" }},
		{Mapping{"d", "defaultProvider"}, func() { choices.Default = "" }},
		{Mapping{"", "discovery"}, func() {}},
	} {
		equal(t, Map(wt, choices), step.want)
		step.drop()
	}
}

func TestPathRules(t *testing.T) {
	t.Setenv("HOME", "/none/me")
	wt := Worktree{Path: "/none/me/app-worktrees/exp-1", Branch: "x"}
	for glob, want := range map[string]bool{
		"exp-*": true, "../app-worktrees/*": true, "~/app-worktrees/**": true, "/none/**/exp-1/": true, "**/app-worktrees/**": true,
		"/app-worktrees/*": false, "app-worktrees": false, "xp-1": false, "[": false,
	} {
		if got := Map(wt, Choices{Rules: []config.Rule{{Path: glob, Provider: "p"}}}); (got.Provider == "p") != want {
			t.Errorf("%s gave %v", glob, got)
		}
	}
	equal(t, Map(wt, Choices{Rules: []config.Rule{{Branch: "y", Path: "exp-*", Provider: "p"}}}).Provider, "")
}

func TestDamagedPinIsReported(t *testing.T) {
	wt := find(t, open(t, sampleRepo(t)), "main")
	write(t, wt.StateDir(), pinFile, "{")
	_, err := wt.Pin()
	wantError[error](t, err, "damaged")
	check(t, wt.SetPin("docker"))
	pin, err := wt.Pin()
	check(t, err)
	equal(t, pin, "docker")
}
