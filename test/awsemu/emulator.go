// Package awsemu emulates the parts of AWS that podcreds meets: EKS Auth, the
// association API, STS, instance metadata, a little of IAM and one EC2 call. One handler serves
// them all in their real wire formats, so an unchanged SDK uses it through
// AWS_ENDPOINT_URL and AWS_EC2_METADATA_SERVICE_ENDPOINT.
//
// It is built from AWS's API models and documentation and has not been compared
// with AWS itself. Whatever those leave open is one of the Settings.
package awsemu

import (
	"cmp"
	"crypto/rsa"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// The defaults of Config, and the fixed identity of the emulated account.
const (
	Cluster   = "test"
	Region    = "us-west-2"
	AccountID = "111122223333"
	NodeRole  = "arn:aws:iam::" + AccountID + ":role/node"

	PodIdentityAudience = "pods.eks.amazonaws.com"
	IRSAAudience        = "sts.amazonaws.com"
)

// Actions, as IAM names them.
const (
	AssumeRoleForPodIdentity  = "eks-auth:AssumeRoleForPodIdentity"
	CreateAssociation         = "eks:CreatePodIdentityAssociation"
	UpdateAssociation         = "eks:UpdatePodIdentityAssociation"
	DeleteAssociation         = "eks:DeletePodIdentityAssociation"
	ListAssociations          = "eks:ListPodIdentityAssociations"
	DescribeAssociation       = "eks:DescribePodIdentityAssociation"
	DescribeCluster           = "eks:DescribeCluster"
	AssumeRoleWithWebIdentity = "sts:AssumeRoleWithWebIdentity"
	AssumeRole                = "sts:AssumeRole"
	GetCallerIdentity         = "sts:GetCallerIdentity"
	DescribeNetworkInterfaces = "ec2:DescribeNetworkInterfaces"
	// Metadata stands for every request to the instance metadata service.
	Metadata = "imds:Get"
)

// Config ties the emulator to a cluster.
type Config struct {
	Cluster, Region string
	// Issuer and Keys verify the cluster's tokens. Keys is called for each token.
	Issuer string
	Keys   func() []*rsa.PublicKey
}

// Emulator is an http.Handler. Its methods are safe for concurrent use.
type Emulator struct {
	config Config
	mux    *http.ServeMux

	mu           sync.Mutex
	settings     Settings
	changed      chan struct{} // closed and replaced by Set
	limiters     map[string]*rate.Limiter
	roles        map[string]Role
	providerTags []iamTag
	sessions     map[string]Session // by access key id
	histories    map[account]history
	accounts     []account // in order of first association, which is List's order
	accountsByID map[string]account
	imdsTokens   map[string]time.Time
	seenTokens   map[string]struct{}
	calls        []Call
}

// New returns an emulator with no lag, no faults, and NodeRole, which may call EKS Auth and describe the cluster.
func New(config Config) *Emulator {
	config.Cluster, config.Region = cmp.Or(config.Cluster, Cluster), cmp.Or(config.Region, Region)
	e := &Emulator{
		config: config, mux: http.NewServeMux(), settings: Defaults(), changed: make(chan struct{}),
		limiters: map[string]*rate.Limiter{}, roles: map[string]Role{}, sessions: map[string]Session{},
		histories: map[account]history{}, accountsByID: map[string]account{},
		imdsTokens: map[string]time.Time{}, seenTokens: map[string]struct{}{},
	}
	e.PutRole(Role{ARN: NodeRole, Allow: []string{AssumeRoleForPodIdentity, DescribeCluster}})

	const associations = "/clusters/{cluster}/pod-identity-associations"
	for pattern, op := range map[string]operation{
		"POST /clusters/{cluster}/assume-role-for-pod-identity": {AssumeRoleForPodIdentity, e.assumeRoleForPodIdentity},

		"POST " + associations:             {CreateAssociation, e.createAssociation},
		"GET " + associations:              {ListAssociations, e.listAssociations},
		"GET " + associations + "/{id}":    {DescribeAssociation, e.describeAssociation},
		"POST " + associations + "/{id}":   {UpdateAssociation, e.updateAssociation},
		"DELETE " + associations + "/{id}": {DeleteAssociation, e.deleteAssociation},
		"GET /clusters/{cluster}":          {DescribeCluster, e.describeCluster},
		"/latest/":                         {Metadata, e.metadata},
	} {
		e.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { e.serve(e.begin(w, r), op) })
	}
	e.mux.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		x := e.begin(w, r)
		e.serve(x, e.queryOperation(x))
	})
	return e
}

func (e *Emulator) ServeHTTP(w http.ResponseWriter, r *http.Request) { e.mux.ServeHTTP(w, r) }

// Call is the record of one request.
type Call struct {
	Time      time.Time // of arrival, by this machine's clock
	Action    string
	RequestID string
	// Caller is the ARN of the role that signed the request.
	Caller string
	// Namespace and ServiceAccount come from the token, the association or List's filter.
	Namespace, ServiceAccount string
	Pod, PodUID               string
	// TokenID is the jti claim of the token.
	TokenID string
	// Node is EKS Auth's eksNodeName.
	Node string
	// Page counts List's pages from 1.
	Page int
	// AccessKeyID names the credentials that the call issued, or that GetCallerIdentity reported on.
	AccessKeyID string
	// Error is the error code, or empty after a success.
	Error string
}

// Calls returns the finished calls of the given actions, or of all, in order of completion.
func (e *Emulator) Calls(actions ...string) []Call {
	e.mu.Lock()
	defer e.mu.Unlock()
	var calls []Call
	for i := range e.calls {
		if len(actions) == 0 || slices.Contains(actions, e.calls[i].Action) {
			calls = append(calls, e.calls[i])
		}
	}
	return calls
}

// Count returns how many finished calls match.
func (e *Emulator) Count(match func(Call) bool) int {
	return len(slices.DeleteFunc(e.Calls(), func(c Call) bool { return !match(c) }))
}

// Secrets returns every secret key and session token issued, and every token presented.
func (e *Emulator) Secrets() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var secrets []string
	for _, s := range e.sessions {
		secrets = append(secrets, s.SecretAccessKey, s.SessionToken)
	}
	for token := range e.seenTokens {
		secrets = append(secrets, token)
	}
	for token := range e.imdsTokens {
		secrets = append(secrets, token)
	}
	return secrets
}

type operation struct {
	action string
	handle func(*exchange) *Error
}

// exchange is one request on its way through the emulator.
type exchange struct {
	r        *http.Request
	w        http.ResponseWriter
	body     []byte
	settings Settings
	call     Call
	// token is the request's service account token, if it has a valid one; tokenErr says why not.
	token    claims
	tokenErr error
	// reply is written after the call is recorded, so a client never sees an answer that Calls lacks.
	reply func()
}

func (x *exchange) now() time.Time { return time.Now().Add(x.settings.ClockOffset) }

func (e *Emulator) begin(w http.ResponseWriter, r *http.Request) *exchange {
	body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20)) // a short body fails to parse
	return &exchange{r: r, w: w, body: body, settings: e.Settings(), call: Call{Time: time.Now(), RequestID: requestID()}}
}

func (e *Emulator) serve(x *exchange, op operation) {
	x.call.Action = op.action
	e.identify(x)
	failure := e.authenticate(x)
	if fault := e.disturb(x); fault != nil {
		failure = fault
	}
	if failure == nil && x.settings.Intercept != nil {
		failure = x.settings.Intercept(x.call)
	}
	if failure == nil {
		failure = op.handle(x)
	}
	if failure != nil {
		x.call.Error, x.reply = failure.Code, func() { x.writeError(failure) }
	}
	e.mu.Lock()
	e.calls = append(e.calls, x.call)
	e.mu.Unlock()

	x.w.Header().Set("Date", x.now().UTC().Format(http.TimeFormat))
	x.w.Header().Set("X-Amzn-Requestid", x.call.RequestID)
	x.reply()
}
