package bounded

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestHeadAndTailKeepTheirEnds(t *testing.T) {
	start, end := strings.Repeat("a", Kept), strings.Repeat("z", Kept)
	for _, pace := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
		var head Head
		var tail Tail
		_, err := io.Copy(io.MultiWriter(&head, &tail), pace(strings.NewReader(start+"middle"+end)))
		if err != nil || head.String() != start || tail.String() != end {
			t.Errorf("got %q and %q, %v", &head, &tail, err)
		}
	}
}

func TestWholeLinesDropsOnlyACutLine(t *testing.T) {
	for written, want := range map[string]string{
		strings.Repeat("secret", Kept) + "\nthe cause\n": "the cause\n",
		"first\nsecond\n": "first\nsecond\n",
	} {
		var tail Tail
		_, _ = io.WriteString(&tail, written)
		if got := string(tail.WholeLines()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCapFailsPastItsLimit(t *testing.T) {
	tooMuch := errors.New("too much")
	for written, want := range map[string]error{"abc": nil, "abcd": tooMuch} {
		var out strings.Builder
		capped := &Cap{To: &out, Left: 3, TooMuch: tooMuch}
		_, err := io.Copy(capped, iotest.OneByteReader(strings.NewReader(written)))
		if !errors.Is(err, want) || !errors.Is(capped.Err(), want) || out.String() != "abc" {
			t.Errorf("%s: got %q, %v", written, out.String(), err)
		}
	}
}
