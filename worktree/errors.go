package worktree

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrNotRepository means that git finds no repository from the folder.
	ErrNotRepository = errors.New("not in a git repository; change to one, or make one with `git init`")
	// ErrNoCommit means that there is no commit for a worktree or session to start from.
	ErrNoCommit = errors.New("there is no commit yet; make the first one with `git commit`")
	// ErrBusy is the cause of the RefusedError for a worktree that is in use.
	ErrBusy = errors.New("a session is running there")
)

// RefusedError is a refusal that protects work. Nothing was lost.
type RefusedError struct {
	Path    string
	Reasons []string
	// Fix is the next step.
	Fix   string
	cause error
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("%s: %s; %s", e.Path, strings.Join(e.Reasons, "; "), e.Fix)
}

func (e *RefusedError) Unwrap() error { return e.cause }

func refuse(path, reason, fix string) *RefusedError {
	return &RefusedError{Path: path, Reasons: []string{reason}, Fix: fix}
}

// NotFoundError is a name that fits no worktree.
type NotFoundError struct{ Name string }

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("no worktree has the branch, folder or path %q; `git pcc status` lists them", e.Name)
}

// AmbiguousError is a name that fits several worktrees.
type AmbiguousError struct {
	Name  string
	Paths []string
}

func (e *AmbiguousError) Error() string {
	return fmt.Sprintf("%q fits several worktrees; give one of their paths: %s", e.Name, strings.Join(e.Paths, ", "))
}

// InvalidError is a branch name or base that cannot be used as given.
type InvalidError struct{ Problem string }

func (e *InvalidError) Error() string { return e.Problem }

func invalid(format string, args ...any) error {
	return &InvalidError{Problem: fmt.Sprintf(format, args...)}
}
