package admission

import (
	"bytes"
	"fmt"

	"github.com/valyala/fastjson"
)

// While it grows, a parser takes up to 400 bytes for a value of as little as 2.
// So values are counted first, and few parsers run at once.
const (
	// ordinaryValues is about 180 KB of a real pod.
	ordinaryValues = 16_000
	ordinaryAtOnce = 4
	// maxValues is above what the largest pod that etcd stores would have.
	maxValues = 150_000
)

// parsers keeps the rare large review apart, so that ordinary ones neither wait
// for it nor inherit its memory.
type parsers struct{ ordinary, large parserPool }

type parserPool struct {
	slots chan struct{}
	idle  fastjson.ParserPool
}

func newParsers() *parsers {
	return &parsers{
		ordinary: parserPool{slots: make(chan struct{}, ordinaryAtOnce)},
		large:    parserPool{slots: make(chan struct{}, 1)},
	}
}

func (p *parsers) parse(body []byte) (review, error) {
	// Every value but the first follows one of these. Those inside strings only raise the count.
	values := bytes.Count(body, []byte(",")) + bytes.Count(body, []byte("[")) + bytes.Count(body, []byte("{"))
	if values > maxValues {
		return review{}, fmt.Errorf("%w: it has more than %d JSON values", errTooLarge, maxValues)
	}
	pool := &p.ordinary
	if values > ordinaryValues || len(body) > smallBytes {
		pool = &p.large
	}
	// A slot is held only while computing, so the wait needs no deadline.
	pool.slots <- struct{}{}
	defer func() { <-pool.slots }()
	parser := pool.idle.Get()
	defer pool.idle.Put(parser)
	return parseReview(parser, body)
}
