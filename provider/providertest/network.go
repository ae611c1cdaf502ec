package providertest

import (
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/parallel-cc/git-pcc/provider"
)

const gitGreeting = "git-upload-pack"

// answerAtEnd is the suite's gateway. It refuses git with a message that git
// prints, and echoes anything else once the sender has finished.
func answerAtEnd(conn net.Conn) {
	defer conn.Close()
	start := make([]byte, 4+len(gitGreeting))
	if _, err := io.ReadFull(conn, start); err != nil {
		return
	}
	if strings.HasSuffix(string(start), gitGreeting) {
		_, _ = io.WriteString(conn, "0015ERR from-the-host")
		_, _ = io.Copy(io.Discard, conn)
		return
	}
	rest, _ := io.ReadAll(conn)
	_, _ = conn.Write(append(start, rest...))
}

// askGateway uses git, the one network client that every sandbox has.
func (f *fixture) askGateway(box provider.Sandbox) bool {
	f.Helper()
	e := f.exec(box, script(`cd / && git ls-remote "git://$1/"`, box.Info().Gateway))
	return strings.Contains(e.stderr.String(), "from-the-host")
}

func reachGateway(f *fixture) {
	if !f.askGateway(f.box()) {
		f.Errorf("a connection to %q did not reach Spec.Gateway", f.box().Info().Gateway)
	}
}

// dialPort dials the gateway's own port, so that the bytes go in and out again.
func dialPort(f *fixture) {
	dialer, ok := f.box().(provider.PortDialer)
	if !ok {
		f.Fatal("the sandbox is no PortDialer")
	}
	_, portText, err := net.SplitHostPort(f.box().Info().Gateway)
	f.must("Info.Gateway", err)
	port, err := strconv.Atoi(portText)
	f.must("Info.Gateway", err)
	conn, err := dialer.DialPort(f.ctx, port)
	f.must("DialPort", err)
	defer conn.Close()
	data := noise(1 << 20)
	_, err = io.WriteString(conn, data)
	f.must("Write", err)
	half, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		f.Fatal("the connection cannot be half closed")
	}
	f.must("CloseWrite", half.CloseWrite())
	echoed, err := io.ReadAll(conn)
	f.must("Read", err)
	f.equal("the echo", string(echoed), data)
}
