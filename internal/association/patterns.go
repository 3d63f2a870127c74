package association

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// These often live on the node's role, so they count only where they are named exactly.
const (
	systemNamespace = "kube-system"
	defaultAccount  = "default"
)

// Patterns finds an account's ClusterAssociation without trying each. It does
// not change once it is made. Nil has none.
type Patterns struct {
	// sorted is in the order of precedence.
	sorted []Pattern
	// Each pattern is in the one of these that narrows it down further.
	byNamespace, byAccount prefixIndex
}

// prefixIndex finds globs by the text before their first star.
type prefixIndex struct {
	// ranks holds positions in sorted.
	ranks   map[string][]int32
	lengths []int
}

func prefixes(list string) (all []string, shortest int) {
	for glob := range strings.SplitSeq(list, ",") {
		prefix, _, _ := strings.Cut(glob, "*")
		all = append(all, prefix)
	}
	return all, len(slices.MinFunc(all, func(a, b string) int { return len(a) - len(b) }))
}

func (x *prefixIndex) add(prefixes []string, rank int32) {
	for _, prefix := range prefixes {
		if x.ranks[prefix] = append(x.ranks[prefix], rank); !slices.Contains(x.lengths, len(prefix)) {
			x.lengths = append(x.lengths, len(prefix))
		}
	}
}

// NewPatterns takes the list over.
func NewPatterns(list []Pattern) *Patterns {
	slices.SortFunc(list, func(a, b Pattern) int { return cmp.Compare(a.Name, b.Name) })
	p := &Patterns{sorted: list, byNamespace: prefixIndex{ranks: map[string][]int32{}}, byAccount: prefixIndex{ranks: map[string][]int32{}}}
	for i := range list {
		namespaces, namespaceLength := prefixes(list[i].namespaces)
		accounts, accountLength := prefixes(list[i].accounts)
		// Of two prefixes, the one that fewer patterns have so far tells them apart better.
		sharers := cmp.Compare(len(p.byNamespace.ranks[namespaces[0]]), len(p.byAccount.ranks[accounts[0]]))
		if rank := int32(i); cmp.Or(sharers, accountLength-namespaceLength) <= 0 {
			p.byNamespace.add(namespaces, rank)
		} else {
			p.byAccount.add(accounts, rank)
		}
	}
	return p
}

// Len returns the number of ClusterAssociations.
func (p *Patterns) Len() int {
	if p == nil {
		return 0
	}
	return len(p.sorted)
}

// Find returns the association of the first pattern, by name, that covers a
// pod of the account. It is the zero value if none does.
func (p *Patterns) Find(account Account, hostNetwork bool) Association {
	if p.Len() == 0 || strings.Trim(account.Namespace, nameLetters) != "" || strings.Trim(account.Name, nameLetters) != "" {
		return Association{}
	}
	best := len(p.sorted)
	search := func(x *prefixIndex, name string) {
		for _, length := range x.lengths {
			if length > len(name) {
				continue
			}
			for _, rank := range x.ranks[name[:length]] {
				if int(rank) < best && p.sorted[rank].covers(account, hostNetwork) {
					best = int(rank)
				}
			}
		}
	}
	search(&p.byNamespace, account.Namespace)
	if search(&p.byAccount, account.Name); best == len(p.sorted) {
		return Association{}
	}
	return p.sorted[best].association(account)
}

// nameLetters are those of namespaces and service accounts. Other text is never filled in.
const nameLetters = "abcdefghijklmnopqrstuvwxyz0123456789.-"

func (p *Pattern) covers(account Account, hostNetwork bool) bool {
	return matches(p.namespaces, account.Namespace, hostNetwork || account.Namespace == systemNamespace) &&
		matches(p.accounts, account.Name, hostNetwork || account.Name == defaultAccount)
}

func matches(list, name string, exactly bool) bool {
	for glob := range strings.SplitSeq(list, ",") {
		// Globs that start with a star escape the index, so their ends are compared first.
		if !strings.HasSuffix(name, glob[strings.LastIndexByte(glob, '*')+1:]) {
			continue
		}
		// The CRD admits no special character but the star.
		if matched, _ := path.Match(glob, name); glob == name || matched && !exactly {
			return true
		}
	}
	return false
}

// Cover gives an account that has no Association the one of its pattern, if any.
func (s *Set) Cover(patterns *Patterns, account Account, hostNetwork bool) {
	if s.DeclaredKnown && !s.Declared.Exists() {
		s.Declared = patterns.Find(account, hostNetwork)
	}
}
