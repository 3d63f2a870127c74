package awsemu

import (
	"crypto/rand"
	"net/http"
	"path"
	"strconv"
	"time"
)

const (
	instanceID = "i-0123456789abcdef0"
	ttlHeader  = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
)

// metadata is IMDSv2: a request without a session token is refused.
func (e *Emulator) metadata(x *exchange) *Error {
	if x.r.Method == http.MethodPut && x.r.URL.Path == "/latest/api/token" {
		return e.metadataToken(x)
	}
	e.mu.Lock()
	expiry := e.imdsTokens[x.r.Header.Get("X-Aws-Ec2-Metadata-Token")]
	e.mu.Unlock()
	if time.Now().After(expiry) {
		return &Error{http.StatusUnauthorized, "Unauthorized", "Unauthorized"}
	}

	const roles = "/latest/meta-data/iam/security-credentials"
	switch path.Clean(x.r.URL.Path) {
	case roles:
		return replyText(x, path.Base(NodeRole))
	case roles + "/" + path.Base(NodeRole):
		s := e.issueFor(x, Session{RoleARN: NodeRole, Name: instanceID}, x.settings.NodeLifetime)
		return replyJSON(x, map[string]string{
			"Code": "Success", "Type": "AWS-HMAC", "LastUpdated": x.now().UTC().Format(time.RFC3339),
			"AccessKeyId": s.AccessKeyID, "SecretAccessKey": s.SecretAccessKey, "Token": s.SessionToken,
			"Expiration": s.Expiration.Format(time.RFC3339),
		})
	case "/latest/meta-data/instance-id":
		return replyText(x, instanceID)
	case "/latest/meta-data/placement/region":
		return replyText(x, e.config.Region)
	case "/latest/meta-data/placement/availability-zone":
		return replyText(x, e.config.Region+"a")
	case "/latest/meta-data/placement/availability-zone-id":
		return replyText(x, "usw2-az1")
	case "/latest/dynamic/instance-identity/document":
		return replyJSON(x, map[string]string{
			"accountId": AccountID, "instanceId": instanceID, "region": e.config.Region, "availabilityZone": e.config.Region + "a",
		})
	}
	return &Error{http.StatusNotFound, "NotFound", "Not Found"}
}

func (e *Emulator) metadataToken(x *exchange) *Error {
	seconds, err := strconv.Atoi(x.r.Header.Get(ttlHeader))
	if err != nil || seconds < 1 || seconds > 21600 {
		return &Error{http.StatusBadRequest, "BadRequest", "Bad Request"}
	}
	token := rand.Text() + rand.Text()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.imdsTokens[token] = time.Now().Add(time.Duration(seconds) * time.Second)
	x.w.Header().Set(ttlHeader, strconv.Itoa(seconds))
	return replyText(x, token)
}
