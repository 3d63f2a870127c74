package wiring

import (
	"path"
	"slices"
	"strconv"
)

// tokenSupply gets a real token to each container of one pod. It goes by what
// a volume holds and not by its name, and never mounts a volume that holds
// anything but a token under the expected name.
type tokenSupply struct {
	Token
	index tokenIndex
	suits func(ProjectedToken) bool
	// exists says that the pod has the volume, and needed that a mount uses it.
	exists, needed bool
}

func newTokenSupply(p *Pod, want Token, suits func(ProjectedToken) bool) tokenSupply {
	t := tokenSupply{Token: want, index: p.tokenIndex(), suits: suits}
	for n := 0; ; n++ {
		t.Volume = alternative(want.Volume, n)
		tokens, taken := t.index[t.Volume]
		if !taken {
			// Mounts that name the coming volume count as holding its token.
			t.index[t.Volume] = []ProjectedToken{{Audience: t.Audience, File: t.File}}
			return t
		}
		if i := slices.IndexFunc(tokens, suits); i >= 0 {
			t.File, t.exists = tokens[i].File, true
			return t
		}
	}
}

// alternative returns the name itself for n = 0, and then names to use in its place.
func alternative(name string, n int) string {
	switch n {
	case 0:
		return name
	case 1:
		return name + "-podcreds"
	default:
		return name + "-podcreds-" + strconv.Itoa(n)
	}
}

// supply returns the path of the container's token, and the mount to add for
// it, if any. variable is the one that names the token's file.
func (t *tokenSupply) supply(c *Container, variable string) (file string, mount *mountJSON) {
	taken := make(map[string]bool, len(c.Mounts))
	var mounted string
	for _, m := range c.Mounts {
		taken[unixPath(m.Path)] = true
		t.needed = t.needed || m.Volume == t.Volume
		if m.Volume == t.Volume && m.SubPath == "" {
			mounted = path.Join(unixPath(m.Path), t.File)
		}
	}
	own := c.value(variable)
	if own != "" && t.holds(c, own) {
		return unixPath(own), nil
	}
	usual := path.Join(t.MountPath, t.File)
	if t.holds(c, usual) {
		return usual, nil
	}
	// A mount of the file itself would hide ours.
	free := func(dir string) bool { return !taken[dir] && !taken[path.Join(dir, t.File)] }
	// The user's own mount will do, unless the variable expects the usual place.
	if mounted != "" && t.holds(c, mounted) && (unixPath(own) != usual || !free(t.MountPath)) {
		return mounted, nil
	}
	dir := t.MountPath
	for n := 1; !free(dir); n++ {
		dir = alternative(t.MountPath, n)
	}
	t.needed = true
	return path.Join(dir, t.File), &mountJSON{Name: t.Volume, ReadOnly: true, MountPath: dir}
}

func (t *tokenSupply) holds(c *Container, file string) bool {
	token, ok := t.index.at(c, file)
	return ok && t.suits(token)
}

// addVolume also completes a pod that has the mount and lacks the volume.
func (t *tokenSupply) addVolume(ops *operations, p *Pod, expiration int64) {
	if t.exists || !t.needed {
		return
	}
	volume := volumeJSON{Name: t.Volume}
	token := &volume.Projected.Sources[0].Token
	token.Audience, token.ExpirationSeconds, token.Path = t.Audience, expiration, t.File
	insert(ops, &list{path: "/spec/volumes", exists: p.Volumes != nil}, "-", &volume)
}
