package exchange

import (
	"encoding/json"
	"time"
)

// Body returns the answer that SDKs read, which says that they end at a time.
func (c *Credentials) Body(expires time.Time) []byte {
	// A struct of strings always encodes.
	body, _ := json.Marshal(struct {
		AccessKeyID     string `json:"AccessKeyId"`
		SecretAccessKey string `json:"SecretAccessKey"`
		Token           string `json:"Token"`
		AccountID       string `json:"AccountId"`
		// Expiration is in whole seconds and ends in Z, the only form that fluent-bit reads.
		Expiration string `json:"Expiration"`
	}{
		c.AccessKeyID, c.SecretAccessKey, c.SessionToken,
		c.AccountID(), expires.UTC().Format(time.RFC3339),
	})
	return body
}
