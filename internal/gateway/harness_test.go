package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// world is the network as the gateway sees it. Whatever address is dialled,
// the connection goes to the test's own server.
type world struct {
	*Gateway
	mu             sync.Mutex
	lookups, dials []string
}

func newWorld(t testing.TB, config Config, names map[string]string, handler http.Handler) *world {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	w := new(world)
	config.Resolve = func(_ context.Context, host string) (found []netip.Addr, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lookups = append(w.lookups, host)
		for address := range strings.FieldsSeq(names[host]) {
			found = append(found, netip.MustParseAddr(address))
		}
		if found == nil {
			err = errors.New("no such host")
		}
		return found, err
	}
	config.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.dials = append(w.dials, address)
		return net.Dial("tcp", server.Listener.Addr().String())
	}
	var err error
	if w.Gateway, err = New(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return w
}

func (w *world) dialled() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.dials)
}

type client struct {
	net.Conn
	reader *bufio.Reader
}

func (w *world) connect(t testing.TB) client {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	_ = near.SetDeadline(time.Now().Add(20 * time.Second))
	go w.ServeConn(far)
	return client{near, bufio.NewReader(near)}
}

// answer is a response whose body has not been read yet.
type answer struct {
	status int
	header http.Header
	body   io.Reader
}

func (a answer) text() string {
	data, _ := io.ReadAll(a.body)
	return string(data)
}

func (c client) send(t testing.TB, line string, headers ...string) answer {
	t.Helper()
	go func() { _, _ = io.WriteString(c, rawRequest(line, headers...)) }()
	return c.receive(t)
}

func (c client) receive(t testing.TB) answer {
	t.Helper()
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = c.Close(), response.Body.Close() })
	return answer{response.StatusCode, response.Header, response.Body}
}

func rawRequest(line string, headers ...string) string {
	return strings.Join(slices.Concat([]string{line + " HTTP/1.1", "Host: elsewhere.test"}, headers, []string{"\r\n"}), "\r\n")
}

func echo() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Host+" "+r.RequestURI+" "+r.Header.Get("Proxy-Authorization"))
	})
}
