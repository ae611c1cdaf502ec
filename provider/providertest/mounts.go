package providertest

import (
	"os"
	"path/filepath"

	"github.com/parallel-cc/git-pcc/provider"
)

// hostFolder makes a folder on the host that holds an executable file at each path.
func (f *fixture) hostFolder(content map[string]string) string {
	f.Helper()
	dir, err := filepath.EvalSymlinks(f.TempDir())
	f.must("TempDir", err)
	for name, text := range content {
		file := filepath.Join(dir, name)
		f.must("MkdirAll", os.MkdirAll(filepath.Dir(file), 0o755))
		f.must("WriteFile", os.WriteFile(file, []byte(text), 0o755))
	}
	return dir
}

func (f *fixture) hostFile(path string) string {
	f.Helper()
	data, err := os.ReadFile(path)
	f.must("ReadFile", err)
	return string(data)
}

func workspace(f *fixture) {
	host := f.hostFolder(map[string]string{
		"tree/file": "host", "tree/.git": "real", "tree/hooks/hook": "hook", "tree/pinned/inner/file": "pinned",
		"cover": "cover", "private/objects/file": "covered", "objects/file": "object", "beside": "secret",
	})
	spec := f.spec()
	spec.Workspace = host + "/tree"
	spec.Mounts = []provider.Mount{
		{Source: host + "/cover", Target: host + "/tree/.git", ReadOnly: true},
		{Source: host + "/tree/hooks", Target: host + "/tree/hooks", ReadOnly: true},
		{Source: host + "/private", Target: "/pcc/git"},
		{Source: host + "/objects", Target: "/pcc/git/objects", ReadOnly: true},
	}
	spec.Pinned = []string{host + "/tree/pinned", host + "/tree/pinned/inner"}
	spec.Hidden = []string{host}
	box := f.create(spec)
	f.equal("Info.Work", box.Info().Work, spec.Workspace)
	f.equal("what the mounts show", f.sh(box, "cat file .git hooks/hook /pcc/git/objects/file"), "hostcoverhookobject")

	f.sh(box, "printf edit >file; printf new >pinned/inner/new; printf ref >/pcc/git/ref")
	f.equal("the edits on the host", f.hostFile(host+"/tree/file")+f.hostFile(host+"/tree/pinned/inner/new")+f.hostFile(host+"/private/ref"), "editnewref")
	for _, forbidden := range []string{
		"echo >.git", "rm .git", "echo >hooks/hook", "echo >hooks/new", "mv hooks moved", "echo >/pcc/git/objects/new",
		"mv pinned/inner pinned/moved", "mv pinned moved", "rm pinned/inner/*; rmdir pinned/inner", "cat ../beside",
	} {
		if f.succeeds(box, forbidden) {
			f.Errorf("the sandbox could %s", forbidden)
		}
	}

	f.must("Destroy", box.Destroy(f.ctx))
	f.equal("the workspace after Destroy", f.hostFile(host+"/tree/file")+f.hostFile(host+"/tree/.git"), "editreal")
	entries, err := os.ReadDir(spec.Workspace)
	f.must("ReadDir", err)
	f.equal("the number of entries in the workspace", len(entries), 4)
}

func toolsAndCaches(f *fixture) {
	spec := f.spec()
	program := f.hostFolder(map[string]string{"program": "#!/bin/sh\necho lent \"$1\"\n"}) + "/program"
	spec.Tools = map[string]string{"lent-tool": program}
	spec.CacheKey = "conformance"
	first := f.create(spec)
	f.equal("the tool's output", f.output(first, provider.Command{Args: []string{"lent-tool", "argument"}}), "lent argument\n")
	marker := unique()
	f.sh(first, `mkdir -p "$XDG_CACHE_HOME" && : >"$XDG_CACHE_HOME/$1"`, marker)
	f.must("Destroy", first.Destroy(f.ctx))

	for _, key := range []string{"conformance-other", spec.CacheKey} {
		later := f.spec()
		later.CacheKey = key
		box := f.create(later)
		f.equal("whether the cache shows under the key "+key, f.succeeds(box, `rm "$XDG_CACHE_HOME/$1"`, marker), key == spec.CacheKey)
		f.must("Destroy", box.Destroy(f.ctx))
	}
}
