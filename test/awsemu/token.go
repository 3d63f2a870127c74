package awsemu

import (
	"encoding/json"
	"errors"
	"net/url"
	"strconv"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

type claims struct {
	jwt.Claims
	Kubernetes struct {
		Namespace      string    `json:"namespace"`
		ServiceAccount reference `json:"serviceaccount"`
		Pod            reference `json:"pod"`
	} `json:"kubernetes.io"`
}

type reference struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
}

// identify notes whom a call is about before any fault strikes, so that failed calls are attributed too.
func (e *Emulator) identify(x *exchange) {
	var token string
	switch x.call.Action {
	case ListAssociations:
		query := x.r.URL.Query()
		x.call.Namespace, x.call.ServiceAccount = query.Get("namespace"), query.Get("serviceAccount")
		x.call.Page = 1
		if next, err := url.ParseQuery(query.Get("nextToken")); err == nil && next.Has("page") {
			x.call.Page, _ = strconv.Atoi(next.Get("page"))
		}
		return
	case DescribeAssociation, UpdateAssociation, DeleteAssociation:
		e.mu.Lock()
		defer e.mu.Unlock()
		a := e.accountsByID[x.r.PathValue("id")]
		x.call.Namespace, x.call.ServiceAccount = a.namespace, a.name
		return
	case AssumeRoleForPodIdentity:
		var input struct {
			Token string `json:"token"`
			Node  string `json:"eksNodeName"`
		}
		_ = json.Unmarshal(x.body, &input) // leaves no token, which is refused
		token, x.call.Node = input.Token, input.Node
	case AssumeRoleWithWebIdentity:
		token = x.r.Form.Get("WebIdentityToken")
	default:
		return
	}
	x.token, x.tokenErr = e.verify(token)
	x.call.TokenID = x.token.ID
	k := x.token.Kubernetes
	x.call.Namespace, x.call.ServiceAccount, x.call.Pod, x.call.PodUID = k.Namespace, k.ServiceAccount.Name, k.Pod.Name, k.Pod.UID
}

// verify checks signature, issuer and times. Like AWS, it does not ask whether the pod exists.
func (e *Emulator) verify(token string) (claims, error) {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return claims{}, errors.New("the token is malformed")
	}
	e.mu.Lock()
	e.seenTokens[token] = struct{}{}
	e.mu.Unlock()
	for _, key := range e.config.Keys() {
		var c claims
		if parsed.Claims(key, &c) != nil {
			continue
		}
		if c.Expiry == nil {
			return c, errors.New("the token has no expiry")
		}
		return c, c.ValidateWithLeeway(jwt.Expected{Issuer: e.config.Issuer, Time: time.Now()}, 0)
	}
	return claims{}, errors.New("no key of the cluster signed the token")
}
