package wiring

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// operations builds a JSON Patch. Paths are made of constants and numbers only,
// and every string in a value goes through the JSON library.
type operations struct{ text []byte }

// item is a value that can append itself as JSON. The few that every pod gets
// do so by hand, since reflection would take a third of a small review.
type item interface{ appendJSON(text []byte) []byte }

// encoded is a value that is JSON already.
type encoded []byte

func (e encoded) appendJSON(text []byte) []byte { return append(text, e...) }

func encode[T any](value T) encoded {
	// Values hold only strings, numbers and booleans.
	text, _ := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return text
}

// quote appends a piece of syntax, and then a string. Invalid UTF-8 is replaced.
func quote(text []byte, syntax, value string) []byte {
	text, _ = jsontext.AppendQuote(append(text, syntax...), value)
	return text
}

func (o *operations) write(parts ...string) {
	for _, part := range parts {
		o.text = append(o.text, part...)
	}
}

// begin leaves the operation open after its path.
func (o *operations) begin(op string, path ...string) {
	if o.text == nil {
		// Room for the usual pod of one container.
		o.text = append(make([]byte, 0, 1280), '[')
	} else {
		o.text = append(o.text, ',')
	}
	o.write(`{"op":"`, op, `","path":"`)
	o.write(path...)
}

const valueFollows = `","value":`

// set adds a member of an object, or replaces it.
func (o *operations) set(path string, value encoded) {
	o.begin("add", path, valueFollows)
	o.text = append(value.appendJSON(o.text), '}')
}

// setKey adds one label or annotation.
func (o *operations) setKey(path string, existing map[string]string, key, value string) {
	if existing == nil {
		o.begin("add", path, valueFollows)
		o.text = append(quote(quote(o.text, "{", key), ":", value), "}}"...)
		return
	}
	prefix, name, _ := strings.Cut(key, "/")
	o.begin("add", path, "/", prefix, "~1", name)
	o.text = append(quote(o.text, valueFollows, value), '}')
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
	// owner is the path of the object that has the array as field.
	owner, field string
	exists       bool
}

// atEnd is the position after a list's last item.
const atEnd = -1

func (l *list) item(index int) string { return l.owner + l.field + "/" + strconv.Itoa(index) }

func (o *operations) remove(l *list, index int) { o.begin("remove", l.item(index), `"}`) }

func (o *operations) move(l *list, from, to int) {
	o.begin("move", l.item(to), `","from":"`, l.item(from), `"}`)
}

// insert adds items, in their order, at a position.
func insert[T item](o *operations, l *list, position int, items ...T) {
	for i, item := range items {
		switch {
		case l.exists && position == atEnd:
			o.begin("add", l.owner, l.field, "/-", valueFollows)
		case l.exists:
			o.begin("add", l.owner, l.field, "/", strconv.Itoa(position+i), valueFollows)
		case i == 0:
			o.begin("add", l.owner, l.field, valueFollows, "[")
		default:
			o.write(",")
		}
		if o.text = item.appendJSON(o.text); l.exists {
			o.write("}")
		}
	}
	if !l.exists && len(items) > 0 {
		o.write("]}")
		l.exists = true
	}
}

// variable is an entry of env. It has a value, or else a source as valueFrom takes it.
type variable struct {
	name, value string
	source      encoded
}

func (v variable) appendJSON(text []byte) []byte {
	text = quote(text, `{"name":`, v.name)
	if v.source != nil {
		return append(v.source.appendJSON(append(text, `,"valueFrom":`...)), '}')
	}
	return append(quote(text, `,"value":`, v.value), '}')
}

func (v variable) MarshalJSON() ([]byte, error) { return v.appendJSON(nil), nil }

// tokenMount is a read-only mount. The zero value stands for none.
type tokenMount struct {
	volume, dir string
	marked      bool
}

func (m tokenMount) appendJSON(text []byte) []byte {
	text = quote(quote(text, `{"name":`, m.volume), `,"readOnly":true,"mountPath":`, m.dir)
	if m.marked {
		text = append(text, `,"`+markField+`":"`+markValue+`"`...)
	}
	return append(text, '}')
}

func (m tokenMount) MarshalJSON() ([]byte, error) { return m.appendJSON(nil), nil }

// tokenVolume projects one service account token.
type tokenVolume struct {
	Token
	expiration int64
}

func (v tokenVolume) appendJSON(text []byte) []byte {
	text = quote(text, `{"name":`, v.Volume)
	text = quote(text, `,"projected":{"sources":[{"serviceAccountToken":{"audience":`, v.Audience)
	text = strconv.AppendInt(append(text, `,"expirationSeconds":`...), v.expiration, 10)
	return append(quote(text, `,"path":`, v.File), "}}]}}"...)
}
