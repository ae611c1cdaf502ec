package relay

import (
	"bytes"
	"errors"
	"net"
	"strings"
	"testing"
)

func TestOtherVersionIsRefused(t *testing.T) {
	if err := readBanner(strings.NewReader(bannerPrefix + "9\n")); err == nil || !strings.Contains(err.Error(), "another version") {
		t.Errorf("got %v", err)
	}
}

type recording struct {
	net.Conn
	data *bytes.Reader
}

func (r recording) Read(p []byte) (int, error) { return r.data.Read(p) }

func replay(data []byte) (reply, error) {
	return awaitReply(&channel{Conn: recording{data: bytes.NewReader(data)}}, nil, nil)
}

func TestOversizedFrameIsRefused(t *testing.T) {
	if _, err := replay([]byte{frameData, 0, 1, 0, 1}); !errors.Is(err, errProtocol) {
		t.Errorf("got %v", err)
	}
}

func FuzzReply(f *testing.F) {
	for _, message := range []string{`{"Status":3}`, `{"Status":999}`, `{"Error":"\u001b[2J"}`} {
		f.Add(append([]byte{frameMessage, 0, 0, 0, byte(len(message))}, message...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		answer, err := replay(data)
		if answer.Status < 0 || answer.Status > 255 || (err != nil && strings.Contains(err.Error(), "\x1b")) {
			t.Errorf("got %+v, %q", answer, err)
		}
	})
}
