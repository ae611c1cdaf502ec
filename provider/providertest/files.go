package providertest

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing/iotest"
)

func folders(f *fixture) {
	info := f.box().Info()
	all := []string{info.Home, info.Work, info.Scratch}
	for i, dir := range all {
		f.sh(f.box(), `: >"$1/probe" && rm "$1/probe"`, dir)
		for j, other := range all {
			if i != j && strings.HasPrefix(dir+"/", other+"/") {
				f.Errorf("%s lies within %s", dir, other)
			}
		}
	}
	f.equal("HOME", f.sh(f.box(), `printf %s "$HOME"`), info.Home)
	f.equal("what Work and Scratch hold", f.sh(f.box(), `ls -A "$1"; ls -A "$2"`, info.Work, info.Scratch), "")
	f.equal("Info, asked again", f.box().Info(), info)
	if info.Deadline.IsZero() || info.Deadline.After(f.sharedSpec.Deadline) {
		f.Errorf("the deadline is %v, although the spec said %v", info.Deadline, f.sharedSpec.Deadline)
	}
}

func files(f *fixture) {
	file := f.folder() + "/new/it's a $folder/é & #?%20.bin"
	for _, upload := range []struct {
		content string
		mode    fs.FileMode
		listed  string
	}{
		{noise(3<<20 + 1), 0o600, "-rw-------"},
		{"shorter\r\n", 0o755, "-rwxr-xr-x"},
		{"", 0o644, "-rw-r--r--"},
	} {
		// The wrapper hides the length, as a pipe would.
		f.must("Upload", f.box().Upload(f.ctx, file, struct{ io.Reader }{strings.NewReader(upload.content)}, upload.mode))
		f.equal("the download", f.download(f.box(), file), upload.content)
		f.equal("the mode", f.sh(f.box(), `ls -l "$1" | cut -c 1-10`, file), upload.listed+"\n")
	}
	f.sh(f.box(), `echo added >>"$1" && : >"$1.sibling"`, file)
	f.equal("what a command added", f.download(f.box(), file), "added\n")
}

func downloadRefusals(f *fixture) {
	dir := f.folder()
	if err := f.box().Download(f.ctx, dir+"/missing", io.Discard); !errors.Is(err, fs.ErrNotExist) {
		f.Errorf("a missing file gave %v, want fs.ErrNotExist", err)
	}
	f.sh(f.box(), `mkfifo "$1/fifo"`, dir)
	for _, path := range []string{dir, dir + "/fifo"} {
		if err := f.box().Download(f.ctx, path, io.Discard); err == nil || f.ctx.Err() != nil {
			f.Errorf("%s is no regular file, yet Download gave %v", path, err)
		}
	}
}

func failedUpload(f *fixture) {
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("the disk failed")))
	if f.box().Upload(f.ctx, f.folder()+"/file", broken, 0o644) == nil {
		f.Error("Upload succeeded although its content could not be read")
	}
}
