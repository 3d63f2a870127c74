package kube

import "context"

// anyObject is an object of which only the existence matters.
type anyObject struct{}

func (anyObject) Identity() Meta { return Meta{} }

// Exists reports whether any stored object matches, and reads one at most.
func Exists(ctx context.Context, c *Client, q Query) (found bool, err error) {
	q.MetadataOnly = true
	_, err = page(ctx, c, q, map[string]string{"limit": "1"}, func(*anyObject) { found = true })
	return found, err
}
