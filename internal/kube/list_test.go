package kube

import (
	"strings"
	"testing"
)

type named struct {
	Metadata Meta `json:"metadata"`
}

func (n named) Identity() Meta { return n.Metadata }

func TestAListingThatIsCutAnywhereIsAnError(t *testing.T) {
	const whole = `{"kind":"List","items":[{"metadata":{"name":"a"}},{"metadata":{"name":"b"}}],"metadata":{"resourceVersion":"7"}}`
	for length := range len(whole) + 1 {
		var names string
		meta, err := decodeList(strings.NewReader(whole[:length]), func(n *named) { names += n.Metadata.Name })
		if (err == nil) != (length == len(whole)) || err == nil && names+meta.ResourceVersion != "ab7" {
			t.Errorf("%s: read %q and version %q: %v", whole[:length], names, meta.ResourceVersion, err)
		}
	}
}
