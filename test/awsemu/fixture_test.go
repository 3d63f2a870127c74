package awsemu_test

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/eksauth"
	"github.com/aws/smithy-go"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"podcreds.io/podcreds/test/awsemu"
)

const issuer = "https://issuer.invalid"

func newKey() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
}

var clusterKey = sync.OnceValue(newKey)

type fixture struct {
	*awsemu.Emulator
	t   *testing.T
	url string
}

func start(t *testing.T) fixture {
	t.Parallel()
	e := awsemu.New(awsemu.Config{Issuer: issuer, Keys: func() []*rsa.PublicKey { return []*rsa.PublicKey{&clusterKey().PublicKey} }})
	e.PutRole(awsemu.Role{ARN: "admin", Allow: []string{"eks:*"}})
	server := httptest.NewServer(e)
	t.Cleanup(server.Close)
	return fixture{e, t, server.URL}
}

func (f fixture) as(role string) aws.Config {
	s := f.Login(role)
	return f.with(s.AccessKeyID, s.SecretAccessKey, s.SessionToken)
}

func (f fixture) with(id, secret, token string) aws.Config {
	return aws.Config{
		Region: awsemu.Region, BaseEndpoint: &f.url, Retryer: func() aws.Retryer { return aws.NopRetryer{} },
		Credentials: credentials.NewStaticCredentialsProvider(id, secret, token),
	}
}

// token is a pod's, for the account ns/app, before any change.
type token struct {
	jwt.Claims
	Kubernetes struct {
		Namespace      string            `json:"namespace"`
		ServiceAccount map[string]string `json:"serviceaccount"`
		Pod            map[string]string `json:"pod,omitempty"`
	} `json:"kubernetes.io"`

	key *rsa.PrivateKey
}

func (f fixture) token(change func(*token)) *string {
	f.t.Helper()
	c := token{key: clusterKey(), Claims: jwt.Claims{
		Issuer: issuer, Audience: jwt.Audience{awsemu.PodIdentityAudience}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour)),
	}}
	k := &c.Kubernetes
	k.Namespace, k.ServiceAccount, k.Pod = "ns", map[string]string{"name": "app"}, map[string]string{"name": "app-0", "uid": "uid-0"}
	if change != nil {
		change(&c)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: c.key}, nil)
	f.want(err, "")
	raw, err := jwt.Signed(signer).Claims(c).Serialize()
	f.want(err, "")
	return &raw
}

func (f fixture) exchange(caller aws.Config, token *string) (*eksauth.AssumeRoleForPodIdentityOutput, error) {
	input := &eksauth.AssumeRoleForPodIdentityInput{ClusterName: new(awsemu.Cluster), Token: token}
	return eksauth.NewFromConfig(caller).AssumeRoleForPodIdentity(f.t.Context(), input)
}

// want stops the test unless err has that AWS code, or is nil for "".
func (f fixture) want(err error, code string) {
	f.t.Helper()
	if api, ok := errors.AsType[smithy.APIError](err); ok && api.ErrorCode() == code || err == nil && code == "" {
		return
	}
	f.t.Fatalf("got %v, want %q", err, code)
}
