package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The run's two roles.
const (
	first  = "first"
	second = "second"
)

// resource is something that the run must remove. remove succeeds if it is gone already.
type resource struct {
	name   string
	remove func(context.Context) error
}

func (r *run) plan() string {
	provider := ""
	if r.providerAudiences == nil {
		provider = "  - an IAM OIDC provider for the cluster\n"
	} else if !slices.Contains(r.providerAudiences, audience) {
		provider = "  - the audience " + audience + ", added to the cluster's IAM OIDC provider (it cannot be tagged)\n"
	}
	return fmt.Sprintf(`For the cluster %s this creates:

  - the namespace %s, with four service accounts, four pods of %s and an Association
  - the IAM roles %s and %s, with no permissions
  - EKS Pod Identity associations for those service accounts
%s
It tags them %s=%[2]s, and removes them at the end, also after Ctrl-C.
`, r.clusterARN, r.name, r.image, r.roleName(first), r.roleName(second), provider, tagKey)
}

// create notes how to remove a resource before it asks for it, and Ctrl-C does not cut the
// request short. So whatever may exist is known, and exists by the time that it is removed.
func (r *run) create(ctx context.Context, name string, create, remove func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.created = append(r.created, resource{name, remove})
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	err := create(ctx)
	if code := errorCode(err); code == "EntityAlreadyExists" || code == "AccessDenied" || apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) {
		// It is somebody else's, or there is none.
		r.created = r.created[:len(r.created)-1]
	}
	return err
}

func (r *run) setUp(ctx context.Context) (string, error) {
	namespaces := r.kube.CoreV1().Namespaces()
	err := r.create(ctx, "namespace "+r.name, func(ctx context.Context) error {
		_, err := namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: r.meta(r.name)}, metav1.CreateOptions{})
		return err
	}, func(ctx context.Context) error {
		if err := namespaces.Delete(ctx, r.name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is being deleted"), err)
		}
		return nil
	})
	for _, next := range []func(context.Context) error{r.allowAudience, r.createRoles, r.startProbe} {
		if err == nil {
			err = next(ctx)
		}
	}
	return "", err
}

func (r *run) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{tagKey: r.name}}
}

func (r *run) iamTags() []iamtypes.Tag { return []iamtypes.Tag{{Key: new(tagKey), Value: &r.name}} }

func (r *run) allowAudience(ctx context.Context) error {
	switch {
	case slices.Contains(r.providerAudiences, audience):
		return nil
	case r.providerAudiences == nil:
		return r.create(ctx, "the cluster's IAM OIDC provider", func(ctx context.Context) error {
			_, err := r.iam.CreateOpenIDConnectProvider(ctx, &iam.CreateOpenIDConnectProviderInput{Url: new("https://" + r.issuer), ClientIDList: []string{audience}, Tags: r.iamTags()})
			return err
		}, func(ctx context.Context) error {
			_, err := r.iam.DeleteOpenIDConnectProvider(ctx, &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: r.providerARN()})
			return unlessGone(err)
		})
	}
	return r.create(ctx, "the audience "+audience+" of the cluster's IAM OIDC provider", func(ctx context.Context) error {
		_, err := r.iam.AddClientIDToOpenIDConnectProvider(ctx, &iam.AddClientIDToOpenIDConnectProviderInput{OpenIDConnectProviderArn: r.providerARN(), ClientID: new(audience)})
		return err
	}, func(ctx context.Context) error {
		_, err := r.iam.RemoveClientIDFromOpenIDConnectProvider(ctx, &iam.RemoveClientIDFromOpenIDConnectProviderInput{OpenIDConnectProviderArn: r.providerARN(), ClientID: new(audience)})
		return unlessGone(err)
	})
}

// createRoles makes roles that only the run's namespace can assume, in either way.
func (r *run) createRoles(ctx context.Context) error {
	trust := fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [
		{"Effect": "Allow", "Principal": {"Service": "pods.eks.amazonaws.com"}, "Action": ["sts:AssumeRole", "sts:TagSession"],
		 "Condition": {"StringEquals": {"aws:RequestTag/eks-cluster-arn": %q, "aws:RequestTag/kubernetes-namespace": %q}}},
		{"Effect": "Allow", "Principal": {"Federated": %q}, "Action": "sts:AssumeRoleWithWebIdentity",
		 "Condition": {"StringEquals": {%q: %q}, "StringLike": {%q: "system:serviceaccount:%[2]s:*"}}}]}`,
		r.clusterARN.String(), r.name, *r.providerARN(), r.issuer+":aud", audience, r.issuer+":sub")
	for _, role := range []string{first, second} {
		name := r.roleName(role)
		if err := r.create(ctx, "IAM role "+name, func(ctx context.Context) error {
			_, err := r.iam.CreateRole(ctx, &iam.CreateRoleInput{RoleName: &name, AssumeRolePolicyDocument: &trust, Tags: r.iamTags()})
			return err
		}, func(ctx context.Context) error {
			_, err := r.iam.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: &name})
			return unlessGone(err)
		}); err != nil {
			return err
		}
	}
	// A create whose answer was lost leaves an association with an unknown id.
	r.created = append(r.created, resource{"the associations in " + r.name, r.removeAssociations})
	return nil
}

// associate creates an association, or changes its role. It returns when EKS accepted that.
func (r *run) associate(ctx context.Context, account, role string) (time.Time, error) {
	request := rand.Text()
	_, err := r.await(ctx, time.Now(), func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		if id, exists := r.associations[account]; exists {
			_, err = r.eks.UpdatePodIdentityAssociation(ctx, &eks.UpdatePodIdentityAssociationInput{ClusterName: &r.cluster, AssociationId: &id, RoleArn: r.roleARN(role)})
		} else {
			var made *eks.CreatePodIdentityAssociationOutput
			if made, err = r.eks.CreatePodIdentityAssociation(ctx, &eks.CreatePodIdentityAssociationInput{
				ClusterName: &r.cluster, Namespace: &r.name, ServiceAccount: &account, RoleArn: r.roleARN(role),
				Tags: map[string]string{tagKey: r.name}, ClientRequestToken: &request,
			}); err == nil {
				r.associations[account] = *made.Association.AssociationId
			}
		}
		// EKS may not know a new role yet.
		if err != nil && errorCode(err) != "InvalidParameterException" {
			return fatalError{err}
		}
		return err
	})
	return time.Now(), err
}

func (r *run) dissociate(ctx context.Context, account string) (time.Time, error) {
	_, err := r.eks.DeletePodIdentityAssociation(ctx, &eks.DeletePodIdentityAssociationInput{ClusterName: &r.cluster, AssociationId: new(r.associations[account])})
	if err = unlessGone(err); err == nil {
		delete(r.associations, account)
	}
	return time.Now(), err
}

func (r *run) removeAssociations(ctx context.Context) error {
	list, err := r.eks.ListPodIdentityAssociations(ctx, &eks.ListPodIdentityAssociationsInput{ClusterName: &r.cluster, Namespace: &r.name})
	if err == nil {
		for _, found := range list.Associations {
			if _, known := r.associations[*found.ServiceAccount]; !known && *found.Namespace == r.name {
				r.associations[*found.ServiceAccount] = *found.AssociationId
			}
		}
	}
	for account := range r.associations {
		_, failure := r.dissociate(ctx, account)
		err = errors.Join(err, failure)
	}
	return err
}

// cleanUp tries each resource for as long as the run's patience, and at least a minute.
func (r *run) cleanUp(ctx context.Context) (string, error) {
	r.patience = max(r.patience, time.Minute)
	var left error
	for _, each := range slices.Backward(r.created) {
		if _, err := r.await(ctx, time.Now(), each.remove); err != nil {
			left = errors.Join(left, fmt.Errorf("remove %s yourself: %w", each.name, err))
		}
	}
	return "nothing is left", left
}
