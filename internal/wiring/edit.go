package wiring

import "slices"

// edit is the change to one container. It never alters an entry of env in
// place, which would make the next `kubectl apply` of the pod fail.
type edit struct {
	// own is the container without the run that it got before.
	own *Container
	old run
	// vars go where the container's other entries can refer to them.
	vars []variable
	// overrides outrank the container's entry of their name, and can refer to it. Each goes
	// directly after that entry, where `kubectl apply` would otherwise try to move it.
	overrides []variable
	// removals are entries of the managed webhook's.
	removals []EnvVar
	mount    tokenMount
}

// want adds a variable that holds text, unless the container defines it.
func (e *edit) want(name, text string) {
	if !e.own.defines(name) {
		e.vars = append(e.vars, variable{name: name, value: literal(text)})
	}
}

// upToDate reports whether the old run is the wanted one.
func (e *edit) upToDate() bool {
	rest := e.old
	for _, v := range e.vars {
		if !inRun(v.name) {
			continue
		}
		if len(rest) == 0 || rest[0].Name != v.name || rest[0].Value != v.value {
			return false
		}
		rest = rest[1:]
	}
	return len(rest) == 0
}

// slot returns the index in the container's present list at which vars go.
func (e *edit) slot() int {
	slot := e.own.EnvSlot
	if len(e.old) > 0 {
		slot = min(slot, e.old[0].Index)
	}
	// Directly before the run, the user's region would later pass for ours.
	end := 0
	for end < len(e.own.Env) && e.own.Env[end].Index < slot {
		end++
	}
	start := end
	for start > 0 && isRegion(e.own.Env[start-1].Name) && e.own.Env[start-1].Index == slot-(end-start)-1 {
		start--
	}
	if looksLikeOurRegion(e.own.Env[start:end]) {
		return e.own.Env[start].Index
	}
	return slot
}

// step removes the entry at an index of env, or inserts entries there.
type step struct {
	index   int
	entries []variable
}

// apply works from the end of env to its start, so that each index is still right when it is used.
func (e *edit) apply(ops *operations, container string) {
	if len(e.old) > 0 && e.upToDate() {
		e.vars, e.old = slices.DeleteFunc(e.vars, func(v variable) bool { return inRun(v.name) }), nil
	}
	env := list{container, "/env", e.own.Env != nil}
	steps := make([]step, 0, 4)
	for _, v := range slices.Concat(e.removals, e.old) {
		steps = append(steps, step{index: v.Index})
	}
	if len(e.vars) > 0 {
		steps = append(steps, step{e.slot(), e.vars})
	}
	for i, v := range e.overrides {
		if outranked, ok := e.own.Lookup(v.name); ok {
			steps = append(steps, step{outranked.Index + 1, e.overrides[i : i+1]})
		} else {
			insert(ops, &env, atEnd, v)
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return b.index - a.index })
	for _, s := range steps {
		if s.entries == nil {
			ops.remove(&env, s.index)
		}
		insert(ops, &env, s.index, s.entries...)
	}
	if e.mount != (tokenMount{}) {
		insert(ops, &list{container, "/volumeMounts", e.own.Mounts != nil}, atEnd, e.mount)
	}
}
