package kube

import (
	"context"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ListPage reads up to limit objects that are stored now, or with a token the page after an earlier one.
func ListPage[T Object](ctx context.Context, c *Client, q Query, limit int, token string, each func(*T)) (metav1.ListMeta, error) {
	return page(ctx, c, q, map[string]string{"limit": strconv.Itoa(limit), "continue": token}, each)
}
