package wiring

import (
	"cmp"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Resources holds quantities as written, in the order of resourceNames. An absent one is "".
type Resources [len(resourceNames)]string

var resourceNames = [...]string{"cpu", "memory", "ephemeral-storage"}

const memory = 1

// helperNeeds is what a helper asks for where nothing demands more or less.
var helperNeeds = Resources{"50m", "32Mi", "8Mi"}

// leastMemory is the lowest limit under which a helper runs.
const leastMemory = "16Mi"

// Raise lifts each quantity to at least the one that a resource list has.
func (r *Resources) Raise(list map[string]string) {
	for i, name := range resourceNames {
		r[i] = larger(r[i], list[name])
	}
}

type requirementsJSON struct {
	Requests map[string]string `json:"requests,omitempty"`
	Limits   map[string]string `json:"limits,omitempty"`
}

// helperResources returns a request and a limit for just those resources that
// the pod's containers have one for. That keeps the QoS class, satisfies a
// quota that demands them, and leaves no room for a LimitRange's defaults.
//
// They are as small as the namespace's LimitRanges allow, so that the pod can
// be resized down. They are never above those of the largest container, so an
// init container adds nothing to the pod's size, and stays within whatever
// maximum and ratio that container has passed.
func helperResources(p *Pod, site Site) requirementsJSON {
	r := requirementsJSON{Requests: map[string]string{}, Limits: map[string]string{}}
	for i, name := range resourceNames {
		var smallest, request, limit string
		for _, c := range p.Containers {
			own := cmp.Or(c.Requests[i], c.Limits[i])
			smallest, request, limit = smaller(smallest, own), larger(request, own), larger(limit, c.Limits[i])
		}
		// A container of the pod has passed the minimum, whatever that is.
		want := larger(helperNeeds[i], smallest)
		if site.Known {
			want = larger(helperNeeds[i], site.Minimum[i])
		}
		if limit != "" && (i != memory || !tooLittleMemory(limit)) {
			want = smaller(want, limit)
			r.Limits[name] = want
		}
		if request != "" {
			r.Requests[name] = smaller(want, request)
		}
	}
	return r
}

// starved reports whether no container of the pod may use as much memory as a helper needs.
func (p *Pod) starved() bool {
	return !slices.ContainsFunc(p.Containers, func(c Container) bool { return !tooLittleMemory(c.Limits[memory]) })
}

// tooLittleMemory takes a limit of zero for none, as the kubelet does.
func tooLittleMemory(limit string) bool {
	quantity, ok := parseQuantity(limit)
	return ok && !quantity.IsZero() && quantity.Cmp(resource.MustParse(leastMemory)) < 0
}

func larger(a, b string) string  { return pick(a, b, +1) }
func smaller(a, b string) string { return pick(a, b, -1) }

// pick returns b if it compares to a as sign says, or if a is no quantity.
func pick(a, b string, sign int) string {
	first, firstOK := parseQuantity(a)
	if second, ok := parseQuantity(b); ok && (!firstOK || second.Cmp(first) == sign) {
		return b
	}
	return a
}

// plainQuantity keeps out the huge exponents that take ParseQuantity minutes.
var plainQuantity = regexp.MustCompile(`^[0-9.]{1,24}([a-zA-Z]{1,2}|e-?[0-9]{1,2})?$`)

func parseQuantity(text string) (resource.Quantity, bool) {
	if !plainQuantity.MatchString(text) {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}
