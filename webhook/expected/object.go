package expected

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/webhook/names"
)

func resources() []kube.Resource {
	const plural = "podidentityassociations"
	return []kube.Resource{
		{Group: "eks.services.k8s.aws", Version: "v1alpha1", Plural: plural},
		{Group: "eks.aws.upbound.io", Version: "v1beta1", Plural: plural},
		{Group: "eks.aws.m.upbound.io", Version: "v1beta1", Plural: plural},
	}
}

// object reads both ACK's and Crossplane's kinds. They spell "ARN" differently,
// which the JSON decoder forgives.
type object struct {
	Metadata struct {
		association.Metadata
		DeletionTimestamp string `json:"deletionTimestamp"`
		Annotations       struct {
			Region string `json:"services.k8s.aws/region"`
		} `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		parameters
		ForProvider *parameters `json:"forProvider"`
	} `json:"spec"`
	Status struct {
		observation
		AtProvider observation `json:"atProvider"`
	} `json:"status"`
}

type parameters struct {
	ClusterName    string `json:"clusterName"`
	Region         string `json:"region"`
	Namespace      string `json:"namespace"`
	ServiceAccount string `json:"serviceAccount"`
	RoleARN        string `json:"roleArn"`
}

type observation struct {
	ClusterName    string `json:"clusterName"`
	AssociationARN string `json:"associationArn"`
}

func (o object) Identity() kube.Meta { return o.Metadata.Meta }

// Scope says which objects are about this cluster, and whose word counts.
type Scope struct {
	Cluster string
	Region  string
	// Namespaces may hold objects for accounts in any namespace.
	Namespaces []string
}

// spec returns the association that an object announces, or zero if it has no say about an account here.
func (s Scope) spec(resource kube.Resource, o *object) association.MirroredSpec {
	p := cmp.Or(o.Spec.ForProvider, &o.Spec.parameters)
	spec := association.MirroredSpec{
		Namespace:      p.Namespace,
		ServiceAccount: p.ServiceAccount,
		Origin:         association.Expected,
		Source:         resource.String() + "/" + o.Metadata.Key().String(),
		ExpiresAt:      o.Metadata.CreationTimestamp.UTC().Add(association.ExpectedFor),
	}
	// The role is only shown. One too long for the CRD must not cost the association.
	if len(p.RoleARN) <= 2048 {
		spec.RoleARN = p.RoleARN
	}
	home := o.Metadata.Namespace
	entitled := home == "" || home == p.Namespace || slices.Contains(s.Namespaces, home)
	if !entitled || o.Metadata.DeletionTimestamp != "" || !names.Valid(accountOf(spec)) || !s.isHere(p, o) {
		return association.MirroredSpec{}
	}
	return spec
}

// counts reports whether an announcement is there and has not lapsed.
func counts(spec association.MirroredSpec) bool {
	return spec.Origin != "" && time.Now().Before(spec.ExpiresAt)
}

// isHere is true unless something names another cluster or region. An object
// that refers to its cluster indirectly names none until it has been reconciled.
func (s Scope) isHere(p *parameters, o *object) bool {
	var arnRegion, arnCluster string
	// arn:aws:eks:<region>:<account>:podidentityassociation/<cluster>/<id>
	if parts := strings.Split(cmp.Or(o.Status.AssociationARN, o.Status.AtProvider.AssociationARN), ":"); len(parts) == 6 {
		_, rest, _ := strings.Cut(parts[5], "/")
		arnCluster, _, _ = strings.Cut(rest, "/")
		arnRegion = parts[3]
	}
	agree := func(ours string, named ...string) bool {
		return !slices.ContainsFunc(named, func(name string) bool { return name != "" && name != ours })
	}
	return agree(s.Cluster, p.ClusterName, o.Status.AtProvider.ClusterName, arnCluster) &&
		agree(s.Region, p.Region, o.Metadata.Annotations.Region, arnRegion)
}

func accountOf(spec association.MirroredSpec) association.Account {
	return association.Account{Namespace: spec.Namespace, Name: spec.ServiceAccount}
}
