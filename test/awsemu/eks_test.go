package awsemu_test

import (
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/eks"

	"podcreds.io/podcreds/test/awsemu"
)

func TestAssociationLifeCycle(t *testing.T) {
	f := start(t)
	ctx, api, cluster := t.Context(), eks.NewFromConfig(f.as("admin")), new(awsemu.Cluster)
	create := &eks.CreatePodIdentityAssociationInput{
		ClusterName: cluster, Namespace: new("ns"), ServiceAccount: new("app"), RoleArn: new(awsemu.RoleARN("first")),
	}
	_, err := api.CreatePodIdentityAssociation(ctx, create)
	f.want(err, "InvalidParameterException")
	f.PutRole(awsemu.Role{ARN: "first"})
	created, err := api.CreatePodIdentityAssociation(ctx, create)
	f.want(err, "")
	_, err = api.CreatePodIdentityAssociation(ctx, create)
	f.want(err, "ResourceInUseException")

	id, second := created.Association.AssociationId, f.PutRole(awsemu.Role{ARN: "second"})
	_, err = api.UpdatePodIdentityAssociation(ctx, &eks.UpdatePodIdentityAssociationInput{ClusterName: cluster, AssociationId: id, RoleArn: &second})
	f.want(err, "")
	describe := &eks.DescribePodIdentityAssociationInput{ClusterName: cluster, AssociationId: id}
	described, err := api.DescribePodIdentityAssociation(ctx, describe)
	f.want(err, "")
	if a := described.Association; *a.RoleArn != second || !a.CreatedAt.Equal(*created.Association.CreatedAt) {
		t.Errorf("after the update: role %s, created %s", *a.RoleArn, a.CreatedAt)
	}

	_, err = api.DeletePodIdentityAssociation(ctx, &eks.DeletePodIdentityAssociationInput{ClusterName: cluster, AssociationId: id})
	f.want(err, "")
	_, err = api.DescribePodIdentityAssociation(ctx, describe)
	f.want(err, "ResourceNotFoundException")
}

func TestListPagesAndFilters(t *testing.T) {
	f := start(t)
	for i := range 250 {
		f.Associate(fmt.Sprint("ns", i%2), fmt.Sprint("app", i), "reader")
	}
	for _, c := range []struct {
		namespace, account *string
		items, pages       int
	}{{nil, nil, 250, 3}, {new("ns0"), nil, 125, 2}, {new("ns1"), new("app1"), 1, 1}, {new("ns0"), new("app1"), 0, 1}} {
		input := &eks.ListPodIdentityAssociationsInput{ClusterName: new(awsemu.Cluster), Namespace: c.namespace, ServiceAccount: c.account}
		ids := map[string]bool{}
		for pages := eks.NewListPodIdentityAssociationsPaginator(eks.NewFromConfig(f.as("admin")), input); pages.HasMorePages(); {
			page, err := pages.NextPage(t.Context())
			f.want(err, "")
			for _, a := range page.Associations {
				ids[*a.AssociationId] = true
			}
		}
		calls := f.Calls()
		if last := calls[len(calls)-1]; len(ids) != c.items || last.Page != c.pages {
			t.Errorf("%d associations on %d pages, want %d on %d", len(ids), last.Page, c.items, c.pages)
		}
	}

	_, err := eks.NewFromConfig(f.as(awsemu.NodeRole)).ListPodIdentityAssociations(t.Context(), &eks.ListPodIdentityAssociationsInput{ClusterName: new(awsemu.Cluster)})
	f.want(err, "AccessDeniedException")
}
