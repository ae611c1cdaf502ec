package providertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/parallel-cc/git-pcc/provider"
)

func show(value any) string { return fmt.Sprint(value) }

func script(text string, args ...string) provider.Command {
	return provider.Command{Args: append([]string{"sh", "-c", text, "sh"}, args...)}
}

// noise is bytes of every value, the same on each run.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// transcript can be read while a command writes to it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// execution is a command under way. Its status and err are set once wait returns.
type execution struct {
	*fixture
	stdout, stderr transcript
	status         int
	err            error
	cancel         context.CancelFunc
	done           chan struct{}
}

func (f *fixture) start(box provider.Sandbox, cmd provider.Command) *execution {
	ctx, cancel := context.WithCancel(f.ctx)
	e := &execution{fixture: f, cancel: cancel, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &e.stdout, &e.stderr
	go func() {
		defer close(e.done)
		e.status, e.err = box.Exec(ctx, cmd)
	}()
	return e
}

func (e *execution) wait() *execution {
	e.Helper()
	select {
	case <-e.done:
	case <-e.ctx.Done():
		e.Fatalf("Exec did not return; its output so far: %.300q, %.300q", &e.stdout, &e.stderr)
	}
	return e
}

func (e *execution) awaitOutput(text string) {
	e.Helper()
	e.eventually("the command prints "+text, func() bool { return strings.Contains(e.stdout.String(), text) })
}

// exec runs a command to its end, whatever its status.
func (f *fixture) exec(box provider.Sandbox, cmd provider.Command) *execution {
	f.Helper()
	e := f.start(box, cmd).wait()
	f.must("Exec", e.err)
	return e
}

// output runs a command that has to succeed.
func (f *fixture) output(box provider.Sandbox, cmd provider.Command) string {
	f.Helper()
	e := f.exec(box, cmd)
	if e.status != 0 {
		f.Fatalf("%.300q gave status %d: %.300s", cmd.Args, e.status, &e.stderr)
	}
	return e.stdout.String()
}

func (f *fixture) sh(box provider.Sandbox, text string, args ...string) string {
	f.Helper()
	return f.output(box, script(text, args...))
}

func (f *fixture) succeeds(box provider.Sandbox, text string, args ...string) bool {
	f.Helper()
	return f.exec(box, script(text, args...)).status == 0
}

func (f *fixture) download(box provider.Sandbox, path string) string {
	f.Helper()
	var content strings.Builder
	f.must("Download", box.Download(f.ctx, path, &content))
	return content.String()
}
