package awsemu

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

// Role is an IAM role. The zero trust policy trusts nobody.
type Role struct {
	ARN string
	// TrustPodIdentity lets pods.eks.amazonaws.com assume the role.
	TrustPodIdentity bool
	// TrustAccounts lists the service accounts, as "namespace/name" with optional
	// wildcards, that may assume the role with a web identity.
	TrustAccounts []string
	// TrustAudience, if set, is the audience that their tokens must have.
	TrustAudience string
	// TrustRoles lists the roles that may assume this one, and ExternalID what they must send.
	TrustRoles []string
	ExternalID string
	// TrustDocument is the trust policy that IAM shows. Only a call to IAM sets the fields above from it.
	TrustDocument string
	// MaxDuration is the longest STS session. The default is an hour.
	MaxDuration time.Duration
	// Allow lists the actions that the role may call, with optional wildcards.
	Allow []string

	tags     []iamTag
	usableAt time.Time
}

// RoleARN returns the ARN of a role in AccountID. It returns an ARN unchanged.
func RoleARN(name string) string {
	if arn.IsARN(name) {
		return name
	}
	return "arn:aws:iam::" + AccountID + ":role/" + name
}

// PutRole creates or replaces a role, and returns its ARN. role.ARN may be a bare name.
func (e *Emulator) PutRole(role Role) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.putRoleLocked(role)
}

func (e *Emulator) putRoleLocked(role Role) string {
	role.ARN, role.MaxDuration = RoleARN(role.ARN), cmp.Or(role.MaxDuration, time.Hour)
	role.usableAt = cmp.Or(e.roles[role.ARN].usableAt, time.Now().Add(e.settings.RoleLag))
	e.roles[role.ARN] = role
	return role.ARN
}

// role returns the zero Role, which trusts and allows nothing, for one that is missing or too new.
func (e *Emulator) role(roleARN string) Role {
	e.mu.Lock()
	defer e.mu.Unlock()
	if role := e.roles[roleARN]; !time.Now().Before(role.usableAt) {
		return role
	}
	return Role{}
}

func matchesAny(patterns []string, value string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, value) // a bad pattern matches nothing
		return ok || pattern == "*"
	})
}

// Session is one set of credentials, and who got it.
type Session struct {
	AccessKeyID, SecretAccessKey, SessionToken string
	Expiration                                 time.Time
	// Requested is when its call arrived and Ends when it expires, both by this machine's clock.
	Requested, Ends time.Time

	RoleARN, Name string
	// Policy is the session policy of the STS call.
	Policy string
	// The pod whose token led to the session, directly or through a chain of roles.
	Namespace, ServiceAccount, Pod, PodUID string
}

// ARN returns what GetCallerIdentity reports for the session.
func (s Session) ARN() string {
	role, _ := arn.Parse(s.RoleARN) // only roles that exist get sessions
	return fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", role.Partition, role.AccountID, path.Base(role.Resource), s.Name)
}

// Env returns the session as the SDKs' static variables.
func (s Session) Env() []string {
	return []string{"AWS_ACCESS_KEY_ID=" + s.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + s.SecretAccessKey, "AWS_SESSION_TOKEN=" + s.SessionToken}
}

func (s Session) userID() string {
	sum := sha256.Sum256([]byte(s.RoleARN))
	return "AROA" + base32.StdEncoding.EncodeToString(sum[:])[:17] + ":" + s.Name
}

// Session finds issued credentials by their access key id, expired ones too.
func (e *Emulator) Session(accessKeyID string) (Session, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s, ok := e.sessions[accessKeyID]
	return s, ok
}

// Login returns credentials for a role that last a week, with no trust check.
func (e *Emulator) Login(role string) Session {
	return e.issue(Session{RoleARN: RoleARN(role), Name: "login"}, 7*24*time.Hour)
}

func (e *Emulator) issue(s Session, lifetime time.Duration) Session {
	s.AccessKeyID = "ASIA" + rand.Text()[:16]
	s.SecretAccessKey = (rand.Text() + rand.Text())[:40]
	// Real session tokens are about this long, which matters to benchmarks.
	s.SessionToken = strings.Repeat(rand.Text(), 42)
	s.Ends = time.Now().Add(lifetime)
	s.Expiration = e.Now().Add(lifetime).UTC().Truncate(time.Second)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sessions[s.AccessKeyID] = s
	return s
}

// issueFor issues a session to the caller of x, and records it there.
func (e *Emulator) issueFor(x *exchange, s Session, lifetime time.Duration) Session {
	s.Namespace, s.ServiceAccount, s.Pod, s.PodUID = x.call.Namespace, x.call.ServiceAccount, x.call.Pod, x.call.PodUID
	s.Requested = x.call.Time
	s = e.issue(s, lifetime)
	x.call.AccessKeyID = s.AccessKeyID
	return s
}
