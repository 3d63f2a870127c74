package wiring

import (
	"strconv"
	"strings"

	"github.com/goccy/go-json"
)

// operations builds a JSON Patch. Paths are made of constants and numbers only;
// every value goes through the JSON encoder. The standard one would take a third of a small review.
type operations struct{ text []byte }

func (o *operations) begin(op, path string) {
	if o.text == nil {
		// Room for the usual pod of one container.
		o.text = append(make([]byte, 0, 1536), '[')
	} else {
		o.text = append(o.text, ',')
	}
	for _, part := range [...]string{`{"op":"`, op, `","path":"`, path, `"`} {
		o.text = append(o.text, part...)
	}
}

func add[T any](o *operations, path string, value T) {
	encoded, _ := json.Marshal(value) // Values hold only strings, numbers and booleans.
	o.begin("add", path)
	o.text = append(append(append(o.text, `,"value":`...), encoded...), '}')
}

func (o *operations) remove(path string) {
	o.begin("remove", path)
	o.text = append(o.text, '}')
}

// finish returns the patch, or nil if it is empty.
func (o *operations) finish() []byte {
	if o.text == nil {
		return nil
	}
	return append(o.text, ']')
}

// list is an array of the pod, which may not exist yet.
type list struct {
	path   string
	exists bool
}

func (l *list) item(index int) string { return l.path + "/" + strconv.Itoa(index) }

// insert adds an item at a position: "0" for the start, "-" for the end.
func insert[T any](o *operations, l *list, position string, item T) {
	if l.exists {
		add(o, l.path+"/"+position, item)
		return
	}
	add(o, l.path, []T{item})
	l.exists = true
}

// setKey adds one label or annotation.
func (o *operations) setKey(path string, existing map[string]string, key, value string) {
	if existing == nil {
		add(o, path, map[string]string{key: value})
		return
	}
	add(o, path+"/"+strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1"), value)
}

type envJSON struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type mountJSON struct {
	Name      string `json:"name"`
	ReadOnly  bool   `json:"readOnly"`
	MountPath string `json:"mountPath"`
}

type volumeJSON struct {
	Name      string `json:"name"`
	Projected struct {
		Sources [1]struct {
			Token struct {
				Audience          string `json:"audience"`
				ExpirationSeconds int64  `json:"expirationSeconds"`
				Path              string `json:"path"`
			} `json:"serviceAccountToken"`
		} `json:"sources"`
	} `json:"projected"`
}
