package awsemu

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
)

type podIdentityReply struct {
	Subject     map[string]string `json:"subject"`
	Audience    string            `json:"audience"`
	Association map[string]string `json:"podIdentityAssociation"`
	User        map[string]string `json:"assumedRoleUser"`
	Credentials struct {
		AccessKeyID     string `json:"accessKeyId"`
		SecretAccessKey string `json:"secretAccessKey"`
		SessionToken    string `json:"sessionToken"`
		Expiration      int64  `json:"expiration"`
	} `json:"credentials"`
}

func (e *Emulator) assumeRoleForPodIdentity(x *exchange) *Error {
	invalid := Error{Status: http.StatusBadRequest, Code: "InvalidTokenException"}
	switch {
	case x.r.PathValue("cluster") != e.config.Cluster:
		return &x.settings.WrongClusterError
	case errors.Is(x.tokenErr, jwt.ErrExpired):
		return &Error{http.StatusBadRequest, "ExpiredTokenException", "The token included in the request is expired."}
	case x.tokenErr != nil:
		return invalid.saying("The token included in the request is invalid: " + x.tokenErr.Error())
	case !x.token.Audience.Contains(PodIdentityAudience):
		return invalid.saying("The token included in the request has the wrong audience.")
	case x.call.PodUID == "":
		return invalid.saying("The token included in the request has no pod claim.")
	}

	h := e.history(account{x.call.Namespace, x.call.ServiceAccount})
	a := h.seenBy(authLag)
	switch {
	case a == nil && h.seenBy(noLag) != nil:
		return &x.settings.LagError
	case a == nil:
		return &NotFound
	case !e.role(a.RoleARN).TrustPodIdentity:
		return &AccessDenied
	}
	lifetime := x.settings.Lifetime
	if a.TargetRoleARN != "" {
		if !e.role(a.TargetRoleARN).trustsRole(a.RoleARN, e.externalID(a)) {
			return &AccessDenied
		}
		lifetime = x.settings.TargetLifetime
	}

	name := fmt.Sprintf("eks-%.10s-%.10s-%s", e.config.Cluster, x.call.Pod, requestID())
	s := e.issueFor(x, Session{RoleARN: cmp.Or(a.TargetRoleARN, a.RoleARN), Name: name}, lifetime)
	reply := podIdentityReply{
		Subject:     map[string]string{"namespace": a.Namespace, "serviceAccount": a.ServiceAccount},
		Audience:    PodIdentityAudience,
		Association: map[string]string{"associationArn": e.associationARN(a), "associationId": a.ID},
		User:        map[string]string{"arn": s.ARN(), "assumeRoleId": s.userID()},
	}
	c := &reply.Credentials
	c.AccessKeyID, c.SecretAccessKey, c.SessionToken, c.Expiration = s.AccessKeyID, s.SecretAccessKey, s.SessionToken, s.Expiration.Unix()
	return replyJSON(x, reply)
}

func (r Role) trustsRole(caller, externalID string) bool {
	return slices.Contains(r.TrustRoles, caller) && (r.ExternalID == "" || r.ExternalID == externalID)
}

func noLag(Lag) time.Duration        { return 0 }
func authLag(l Lag) time.Duration    { return l.Auth }
func listLag(l Lag) time.Duration    { return l.List }
func webhookLag(l Lag) time.Duration { return l.Webhook }
