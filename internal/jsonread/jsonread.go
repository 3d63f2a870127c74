// Package jsonread picks a few fields out of a JSON document in one pass, and
// holds nothing of the rest.
//
// It reads as the API server does: letter case counts in names. A value of an
// unexpected type reads as absent.
package jsonread

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrSyntax stands in for the decoder's errors, which quote input that may hold secrets.
var ErrSyntax = errors.New("not JSON, or nested deeper than 10,000 levels")

// Reader is positioned at one value, which each method consumes. After an
// error every value reads as absent.
type Reader struct {
	decoder jsontext.Decoder
	input   bytes.Buffer
	failed  bool
}

var readers = sync.Pool{New: func() any { return new(Reader) }}

// shallow is a depth at which the decoder's recursion takes about 64 KiB of stack.
const shallow = 256

// Read calls read at the top-level value of data, and returns [ErrSyntax] or nil.
func Read(data []byte, read func(*Reader)) error {
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= shallow {
		return readAll(data, read)
	}
	// Deep nesting grows a stack to megabytes, which the goroutine of an idle connection would keep.
	done := make(chan error)
	go func() { done <- readAll(data, read) }()
	return <-done
}

func readAll(data []byte, read func(*Reader)) error {
	r := readers.Get().(*Reader) //nolint:forcetypeassert // The pool holds nothing else.
	r.reset(data)
	read(r)
	_, err := r.decoder.ReadToken()
	whole := !r.failed && errors.Is(err, io.EOF)
	r.reset(nil)
	readers.Put(r)
	if !whole {
		return ErrSyntax
	}
	return nil
}

// reset has the decoder work on data in place, as it does with any bytes.Buffer.
// Finding duplicate names would take memory for each name.
func (r *Reader) reset(data []byte) {
	r.input, r.failed = *bytes.NewBuffer(data), false
	r.decoder.Reset(&r.input, jsontext.AllowDuplicateNames(true))
}

// Is reports whether the next value starts with kind, such as '{'. It consumes nothing.
func (r *Reader) Is(kind jsontext.Kind) bool { return !r.failed && r.decoder.PeekKind() == kind }

func (r *Reader) raw() jsontext.Value {
	if r.failed {
		return nil
	}
	value, err := r.decoder.ReadValue()
	r.failed = err != nil
	return value
}

// enter consumes a delimiter if it comes next.
func (r *Reader) enter(delimiter jsontext.Kind) bool {
	if !r.Is(delimiter) {
		return false
	}
	_, err := r.decoder.ReadToken()
	r.failed = err != nil
	return true
}

func (r *Reader) open(delimiter jsontext.Kind) bool {
	if r.enter(delimiter) {
		return true
	}
	r.raw()
	return false
}

// skipUnread passes over the value that follows offset, unless the caller has read it.
func (r *Reader) skipUnread(offset int64) {
	if r.decoder.InputOffset() == offset {
		r.raw()
	}
}

// Members yields the name of each member of an object, with the reader at its
// value. A value that the loop does not read is skipped. The loop must not break.
func (r *Reader) Members() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for more := r.open('{'); more && !r.failed && !r.enter('}'); {
			name := r.Bytes()
			offset := r.decoder.InputOffset()
			more = yield(name)
			r.skipUnread(offset)
		}
	}
}

// Items is like Members for an array, and yields indexes.
func (r *Reader) Items() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, more := 0, r.open('['); more && !r.failed && !r.enter(']'); i++ {
			offset := r.decoder.InputOffset()
			more = yield(i)
			r.skipUnread(offset)
		}
	}
}

// Bytes returns a string's text, which may be part of the input.
func (r *Reader) Bytes() []byte {
	value := r.raw()
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, value) // The decoder has checked it.
	return text
}

// Object returns an object's JSON, which is part of the input.
func (r *Reader) Object() []byte {
	if value := r.raw(); value.Kind() == '{' {
		return value
	}
	return nil
}

// Text returns a copy of a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Bool reports whether the value is true.
func (r *Reader) Bool() bool { return string(r.raw()) == "true" }

// Int returns a whole number.
func (r *Reader) Int() int64 {
	n, _ := strconv.ParseInt(string(r.raw()), 10, 64)
	return n
}

// Member returns what read makes of one member of an object, or the zero value.
func Member[T any](r *Reader, name string, read func(*Reader) T) (value T) {
	for member := range r.Members() {
		if string(member) == name {
			value = read(r)
		}
	}
	return value
}

// List returns the items of an array that read keeps. It is nil only if there is no array.
func List[T any](r *Reader, read func(*Reader) (T, bool)) (list []T) {
	if r.Is('[') {
		list = []T{}
	}
	for range r.Items() {
		if item, keep := read(r); keep {
			list = append(list, item)
		}
	}
	return list
}
