package wiring

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
)

// spareRoot holds the token of a container that has mounted something over the usual place.
const spareRoot = "/aws-tokens"

// tokenSupply gets a real token to each container of one pod. It goes by what
// a volume holds and not by its name, and never mounts a volume that holds
// anything but a token under the expected name.
type tokenSupply struct {
	Token
	pod   *Pod
	index volumeIndex
	// usual is the token's path in a container that mounts nothing near it.
	usual string
	// accepted holds the audiences that will do. If it is empty, any will.
	accepted [2]string
	// exists says that the pod has the volume, and needed that a mount uses it.
	exists, needed bool
}

// agentAudiences includes the managed webhook's, which ours may differ from.
func (s *Settings) agentAudiences() [2]string {
	return [2]string{s.AgentToken.Audience, Defaults().AgentToken.Audience}
}

func (s *Settings) agentTokens(p *Pod) tokenSupply {
	return newTokenSupply(p, s.AgentToken, s.agentAudiences())
}

func newTokenSupply(p *Pod, want Token, accepted [2]string) tokenSupply {
	t := tokenSupply{Token: want, pod: p, index: p.volumeIndex(), accepted: accepted}
	for n := 0; ; n++ {
		t.Volume = alternative(want.Volume, n)
		volume, taken := t.index[t.Volume]
		if !taken {
			// Mounts that name the coming volume count as holding its token.
			t.index[t.Volume] = Volume{Kind: ReadOnlyVolume, Tokens: []ProjectedToken{{Audience: t.Audience, File: t.File}}}
			break
		}
		if i := slices.IndexFunc(volume.Tokens, t.suits); i >= 0 {
			t.File, t.exists = volume.Tokens[i].File, true
			break
		}
	}
	t.usual = t.path()
	return t
}

func (t *tokenSupply) suits(token ProjectedToken) bool {
	return t.accepted == [2]string{} || slices.Contains(t.accepted[:], token.Audience)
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
// it, if any. variable is the one that names the token's file, in the container or in its old run.
func (t *tokenSupply) supply(c *Container, variable string, old run) (string, tokenMount) {
	var mounted string
	for _, m := range c.Mounts {
		t.needed = t.needed || m.Volume == t.Volume
		if m.Volume == t.Volume && m.SubPath == "" {
			mounted = path.Join(unixPath(m.Path), t.File)
		}
	}
	own := c.ownTokenFile(variable)
	for _, file := range [...]string{own, (&Container{Env: old}).ownTokenFile(variable), t.usual} {
		if file != "" && t.holds(c, file) {
			return file, tokenMount{}
		}
	}
	expected := own == t.usual
	usable := t.canMount(c, t.MountPath, expected)
	// The user's own mount will do, unless the variable expects the usual place.
	if mounted != "" && t.holds(c, mounted) && (!expected || !usable) {
		return mounted, tokenMount{}
	}
	t.needed = true
	if usable {
		return t.usual, tokenMount{volume: t.Volume, dir: t.MountPath}
	}
	dir := alternative(t.MountPath, 1)
	if !t.canMount(c, dir, false) {
		dir = t.spareDir(c)
	}
	return path.Join(dir, t.File), tokenMount{volume: t.Volume, dir: dir}
}

func (t *tokenSupply) holds(c *Container, file string) bool {
	token, ok := t.index.at(c, file)
	return ok && t.suits(token)
}

// canMount reports whether the container would start with a token at dir. The
// runtime makes each mount point inside the mount above it. That fails where
// the one above is read-only, as ours is, and litters storage that outlives the
// pod, which is acceptable only if the container's own variable expects the place.
func (t *tokenSupply) canMount(c *Container, dir string, expected bool) bool {
	dir = t.pod.place(dir)
	for _, m := range c.Mounts {
		kind, at := t.index[m.Volume].Kind, t.pod.place(m.Path)
		writable := !m.ReadOnly && !t.pod.Windows && (kind == ScratchVolume || kind == StorageVolume && expected)
		if within(at, dir) || within(dir, at) && !writable {
			return false
		}
	}
	return !slices.ContainsFunc(c.Devices, func(device string) bool { return within(t.pod.place(device), dir) })
}

// spareDir returns a directory under a top-level one where the container mounts nothing.
func (t *tokenSupply) spareDir(c *Container) string {
	taken := map[string]bool{}
	for _, m := range c.Mounts {
		top, _, _ := strings.Cut(t.pod.place(m.Path)[1:], "/")
		taken["/"+top] = true
	}
	root := spareRoot
	for n := 1; taken[root]; n++ {
		root = alternative(spareRoot, n)
	}
	return root + "/" + t.Volume
}

// addVolume also completes a pod that has the mount and lacks the volume.
func (t *tokenSupply) addVolume(ops *operations, expiration int64) {
	if t.needed && !t.exists {
		insert(ops, &list{"/spec", "/volumes", t.pod.Volumes != nil}, atEnd, tokenVolume{t.Token, expiration})
	}
}

// irsaTokens accepts any token, since which audience a role trusts is not known
// here. A token that podcreds once added for another role does not count.
func (w *patcher) irsaTokens() tokenSupply {
	token, accepted := w.IRSAToken, [2]string{}
	token.Audience = cmp.Or(w.account.Audience, token.Audience)
	if w.hadOtherRole() {
		accepted = [2]string{token.Audience, token.Audience}
	}
	return newTokenSupply(w.pod, token, accepted)
}
