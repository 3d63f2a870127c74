package association

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/kube"
)

// ClusterKind is a Declared association for every service account that its patterns match.
const ClusterKind = "ClusterAssociation"

// ClusterResource is the collection of ClusterAssociation objects.
func ClusterResource() kube.Resource {
	return kube.Resource{Group: Group, Version: Version, Plural: "clusterassociations"}
}

// ClusterObject is a ClusterAssociation.
type ClusterObject struct {
	Metadata Metadata `json:"metadata"`
	Spec     struct {
		Namespaces      []string `json:"namespaces"`
		ServiceAccounts []string `json:"serviceAccounts"`
		Spec
	} `json:"spec"`
	Status ClusterStatus `json:"status,omitzero"`
}

// ClusterStatus is written by the webhook's leader.
type ClusterStatus struct {
	// ServiceAccounts counts those whose Declared association this is.
	ServiceAccounts int                `json:"serviceAccounts"`
	Conditions      []metav1.Condition `json:"conditions,omitempty"`
}

// Identity implements kube.Object.
func (o ClusterObject) Identity() kube.Meta { return o.Metadata.Meta }

// Pattern is what decides a ClusterAssociation's effect. It can be compared.
type Pattern struct {
	Name string
	// namespaces and accounts are lists with commas between their items.
	namespaces, accounts string
	spec                 Spec
	createdAt            time.Time
}

// Pattern leaves the status out, so that a status update is no change.
func (o ClusterObject) Pattern() Pattern {
	return Pattern{
		Name: o.Metadata.Name, namespaces: strings.Join(o.Spec.Namespaces, ","), accounts: strings.Join(o.Spec.ServiceAccounts, ","),
		spec: o.Spec.Spec, createdAt: o.Metadata.CreationTimestamp.UTC(),
	}
}

// association fills in the account's names. They hold nothing that JSON or an ARN gives a meaning.
func (p *Pattern) association(account Account) Association {
	spec := p.spec
	for _, field := range []*string{&spec.RoleARN, &spec.TargetRoleARN, &spec.ExternalID, &spec.SessionName, &spec.Policy} {
		*field = strings.ReplaceAll(strings.ReplaceAll(*field, "${namespace}", account.Namespace), "${serviceAccount}", account.Name)
	}
	return Association{Origin: Declared, Spec: spec, Source: p.Name, ChangedAt: p.createdAt}
}

var roleARN = regexp.MustCompile(`^arn:[a-z-]+:iam::[0-9]{12}:role/([!-~]+/)?[^/]+$`)

// Check says why STS would refuse a spec. The CRDs check all that they can, but
// a ClusterAssociation's text is complete only once an account's names are filled in.
func (s *Spec) Check() (err error) {
	length := func(what, text string, least, most int) {
		if n := len([]rune(text)); n > 0 && n < least || n > most {
			err = errors.Join(err, fmt.Errorf("its %s, %.100q, has %d characters, and AWS takes %d to %d", what, text, n, least, most))
		}
	}
	for _, role := range []string{s.RoleARN, s.TargetRoleARN} {
		if role != "" && !roleARN.MatchString(role) {
			err = errors.Join(err, fmt.Errorf("its role, %.200q, is not the ARN of a role", role))
		}
		length("role's name", role[strings.LastIndex(role, "/")+1:], 1, 64)
	}
	length("session name", s.SessionName, 2, 64)
	length("external id", s.ExternalID, 2, 1224)
	length("policy", s.Policy, 1, 2048)
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return nil
}
