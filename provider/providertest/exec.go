package providertest

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/parallel-cc/git-pcc/provider"
)

func exitStatus(f *fixture) {
	for text, want := range map[string]int{"exit 0": 0, "exit 3": 3, "exit 255": 255, "kill -TERM $$": 143, "kill -KILL $$": 137} {
		f.equal("the status of "+text, f.exec(f.box(), script(text)).status, want)
	}
	for _, program := range []string{"no-such-program", "/no/such/program"} {
		f.equal("the status of "+program, f.exec(f.box(), provider.Command{Args: []string{program}}).status, 127)
	}
	status, err := f.box().Exec(f.ctx, script("echo out; echo err >&2; exit 4"))
	f.must("Exec without writers", err)
	f.equal("the status without writers", status, 4)
}

func runsOnce(f *fixture) {
	file := f.folder() + "/runs"
	f.exec(f.box(), script(`echo ran >>"$1"; exit 1`, file))
	f.equal("the record of runs", f.download(f.box(), file), "ran\n")
}

func arguments(f *fixture) {
	args := []string{"", "two  words", "it's", `"$HOME" $(false) ` + "`false`", `back\slash\n`, "line\nbreak\n", "-n", "*", "é☃", "\xff\xfe", strings.Repeat("long", 10_000)}
	got := f.output(f.box(), provider.Command{Args: append([]string{"printf", "<%s>"}, args...)})
	f.equal("the arguments", got, "<"+strings.Join(args, "><")+">")
}

func directory(f *fixture) {
	f.equal("the default folder", f.sh(f.box(), "pwd"), f.box().Info().Work+"\n")
	cmd := script("pwd")
	cmd.Dir = f.folder() + "/it's a $folder"
	if missing := f.start(f.box(), cmd).wait(); missing.err == nil && missing.status == 0 {
		f.Errorf("a command ran although its folder is missing, in %s", &missing.stdout)
	}
	f.sh(f.box(), `mkdir "$1"`, cmd.Dir)
	f.equal("the chosen folder", f.output(f.box(), cmd), cmd.Dir+"\n")
}

func environment(f *fixture) {
	secret := "secret-" + unique()
	value := secret + " a=b 'c' \"$HOME\"\n\\n"
	cmd := script(`printf '%s|%s|%s' "$VALUE" "${EMPTY-unset}" "$HOME"`)
	cmd.Env = []string{"VALUE=" + value, "EMPTY="}
	f.equal("the variables", f.output(f.box(), cmd), value+"||"+f.box().Info().Home)

	cmd.Args = script(`cat /proc/[0-9]*/cmdline || ps -A -o args; true`).Args
	if strings.Contains(f.output(f.box(), cmd), secret) {
		f.Error("a variable's value shows in an argument list")
	}
	f.equal("a variable of an earlier command", f.sh(f.box(), `printf %s "${VALUE-unset}"`), "unset")
}

func exactStreams(f *fixture) {
	data := noise(1<<20 + 7)
	cmd := script(`cat >"$1"; cat "$1"; printf 'e\r\n' >&2; cat "$1" >&2`, f.folder()+"/copy")
	cmd.Stdin = strings.NewReader(data)
	e := f.exec(f.box(), cmd)
	f.equal("stdout", e.stdout.String(), data)
	f.equal("stderr", e.stderr.String(), "e\r\n"+data)
	f.equal("the output for no input", f.sh(f.box(), "cat"), "")
}

func streaming(f *fixture) {
	gate := f.folder() + "/gate"
	e := f.start(f.box(), script(`printf 'first\n'; until [ -e "$1" ]; do sleep 0.1; done; printf last`, gate))
	e.awaitOutput("first")
	f.sh(f.box(), `: >"$1"`, gate)
	f.must("Exec", e.wait().err)
	f.equal("stdout", e.stdout.String(), "first\nlast")
}

func unreadInput(f *fixture) {
	blocked, writer := io.Pipe()
	defer writer.Close()
	for _, input := range []io.Reader{blocked, strings.NewReader(noise(1 << 20))} {
		cmd := script("echo done")
		cmd.Stdin = input
		f.equal("stdout", f.output(f.box(), cmd), "done\n")
	}
}

func orphans(f *fixture) {
	pid := strings.TrimSpace(f.sh(f.box(), "sleep 1200 & echo $!"))
	if !f.succeeds(f.box(), `kill "$1"`, pid) {
		f.Error("a child left in the background did not outlive its command")
	}
}

func concurrent(f *fixture) {
	dir := f.folder()
	var all []*execution
	for i := range 4 {
		// Each waits for all the others, so they cannot take turns.
		all = append(all, f.start(f.box(), script(
			`cd "$1"; : >"$2"; until [ -e 0 ] && [ -e 1 ] && [ -e 2 ] && [ -e 3 ]; do sleep 0.1; done; printf "$2"; exit "$2"`, dir, strconv.Itoa(i))))
	}
	for i, e := range all {
		f.must("Exec", e.wait().err)
		f.equal("the status", e.status, i)
		f.equal("stdout", e.stdout.String(), strconv.Itoa(i))
	}
}

func interrupt(f *fixture) {
	cmd := script(`trap 'echo tidied; exit 7' INT; echo ready; while :; do sleep 0.1; done`)
	cmd.Grace = f.patience
	e := f.cancelWhenReady(cmd)
	f.equal("the status", e.status, 7)
	f.equal("stdout", e.stdout.String(), "ready\ntidied\n")
}

func killAfterGrace(f *fixture) {
	cmd := script(`trap '' INT; echo ready; while :; do sleep 0.1; done`)
	cmd.Grace = 200 * time.Millisecond
	// Input that nobody reads must not hold up the signals.
	cmd.Stdin = strings.NewReader(noise(1 << 20))
	f.equal("the status", f.cancelWhenReady(cmd).status, 137)
}

func (f *fixture) cancelWhenReady(cmd provider.Command) *execution {
	f.Helper()
	e := f.start(f.box(), cmd)
	e.awaitOutput("ready")
	e.cancel()
	if !errors.Is(e.wait().err, context.Canceled) {
		f.Errorf("a cancelled Exec gave the error %v", e.err)
	}
	return e
}

func onTerminal(f *fixture) {
	keys, keyboard := io.Pipe()
	defer keyboard.Close()
	resize := make(chan provider.Size, 1)
	cmd := script(`trap 'exit 9' INT; [ -t 0 ] && [ -t 1 ] && [ -t 2 ] && stty size >&2
		read -r line; echo "got $line"
		while :; do stty size; sleep 0.1; done`)
	cmd.Stdin = keys
	cmd.Terminal = &provider.Terminal{Size: provider.Size{Cols: 91, Rows: 31}, Resize: resize}
	e := f.start(f.box(), cmd)
	press := func(text string) { go func() { _, _ = io.WriteString(keyboard, text) }() }
	e.awaitOutput("31 91")
	press("hello\r")
	e.awaitOutput("got hello")
	resize <- provider.Size{Cols: 120, Rows: 40}
	e.awaitOutput("40 120")
	press("\x03")
	f.must("Exec", e.wait().err)
	f.equal("the status after Ctrl-C", e.status, 9)
	f.equal("stderr", e.stderr.String(), "")
}

// startDetached leaves a process with no parent, no environment and, where
// setsid exists, no session. It runs until killed, and its id is in file.
func (f *fixture) startDetached(box provider.Sandbox, file string) {
	f.Helper()
	f.sh(box, `(env -i $(command -v setsid) /bin/sh -c 'trap "" HUP INT TERM; echo $$ >"$0"; while :; do echo >>"$0.beat"; sleep 0.1; done' "$1" &) </dev/null >/dev/null 2>&1
		until [ -s "$1.beat" ]; do sleep 0.1; done`, file)
}

func (f *fixture) stillBeats(box provider.Sandbox, file string) bool {
	f.Helper()
	return f.succeeds(box, `rm -f "$1.beat"; sleep 0.5; [ -e "$1.beat" ]`, file)
}

func killAll(f *fixture) {
	file := f.folder() + "/pid"
	f.startDetached(f.box(), file)
	e := f.start(f.box(), script(`trap '' INT TERM; echo ready; sleep 1200`))
	e.awaitOutput("ready")
	f.must("KillAll", f.box().KillAll(f.ctx))
	if f.stillBeats(f.box(), file) {
		f.Error("a detached process survived KillAll")
	}
	f.must("Exec", e.wait().err)
	f.equal("the status of a killed command", e.status, 137)
	f.must("KillAll with nothing to kill", f.box().KillAll(f.ctx))
	f.equal("a later command's output", f.sh(f.box(), "echo usable"), "usable\n")
}
