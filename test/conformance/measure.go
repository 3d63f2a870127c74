package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eksauth"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/sync/errgroup"
)

// noAssociation is the error by which podcreds knows that a service account has no EKS association.
const noAssociation = "ResourceNotFoundException"

// askAuth returns the role that EKS Auth gives the probe, or the code of its error.
func (r *run) askAuth(ctx context.Context, cluster string) (string, error) {
	out, err := r.auth.AssumeRoleForPodIdentity(ctx, &eksauth.AssumeRoleForPodIdentityInput{ClusterName: &cluster, Token: &r.token})
	if err != nil {
		return cmp.Or(errorCode(err), "no answer"), err
	}
	return r.roleOf(aws.ToString(out.AssumedRoleUser.Arn)), nil
}

func (r *run) measureNoAssociation(ctx context.Context) (string, error) {
	answer, err := r.askAuth(ctx, r.cluster)
	if answer != noAssociation {
		return "", errors.Join(fmt.Errorf("podcreds expects %s, not %s", noAssociation, answer), err)
	}
	return answer, nil
}

func (r *run) measureWrongCluster(ctx context.Context) (string, error) {
	answer, err := r.askAuth(ctx, r.name)
	if errorCode(err) == "" {
		return "", errors.Join(fmt.Errorf("a cluster that does not exist gave %s", answer), err)
	}
	_, message, _ := strings.Cut(err.Error(), answer)
	return answer + message, nil
}

// propagation times how long a change takes to reach the association API, which read asks, and EKS Auth.
func (r *run) propagation(ctx context.Context, since time.Time, call string, read func(context.Context) error, want string) (string, error) {
	var readTook, authTook time.Duration
	var reads int
	var meanwhile []string
	var both errgroup.Group
	both.Go(func() (err error) {
		readTook, err = r.await(ctx, since, func(ctx context.Context) error { reads++; return read(ctx) })
		return err
	})
	both.Go(func() (err error) {
		authTook, err = r.await(ctx, since, func(ctx context.Context) error {
			answer, _ := r.askAuth(ctx, r.cluster)
			if answer == want {
				return nil
			}
			if !slices.Contains(meanwhile, answer) {
				meanwhile = append(meanwhile, answer)
			}
			return fmt.Errorf("EKS Auth gives %q, not %q", answer, want)
		})
		return err
	})
	err := both.Wait()
	text := fmt.Sprintf("%s after %s (call %d), EKS Auth after %s", call, readTook, reads, authTook)
	if len(meanwhile) > 0 {
		text += " (until then: " + strings.Join(meanwhile, ", ") + ")"
	}
	return text, err
}

// listed returns a check that List, as the webhook calls it, has so many associations for the probe.
func (r *run) listed(want int) func(context.Context) error {
	return func(ctx context.Context) error {
		list, err := r.eks.ListPodIdentityAssociations(ctx, &eks.ListPodIdentityAssociationsInput{ClusterName: &r.cluster, Namespace: &r.name, ServiceAccount: new(probe)})
		if err == nil && len(list.Associations) != want {
			err = fmt.Errorf("the list has %d associations, not %d", len(list.Associations), want)
		}
		return err
	}
}

func (r *run) measureCreate(ctx context.Context) (string, error) {
	since, err := r.associate(ctx, probe, first)
	if err != nil {
		return "", err
	}
	return r.propagation(ctx, since, "List", r.listed(1), first)
}

func (r *run) measureUpdate(ctx context.Context) (string, error) {
	since, err := r.associate(ctx, probe, second)
	if err != nil {
		return "", err
	}
	return r.propagation(ctx, since, "Describe", func(ctx context.Context) error {
		out, err := r.eks.DescribePodIdentityAssociation(ctx, &eks.DescribePodIdentityAssociationInput{ClusterName: &r.cluster, AssociationId: new(r.associations[probe])})
		if err == nil && aws.ToString(out.Association.RoleArn) != *r.roleARN(second) {
			err = errors.New("the description has the old role")
		}
		return err
	}, second)
}

func (r *run) measureDelete(ctx context.Context) (string, error) {
	since, err := r.dissociate(ctx, probe)
	if err != nil {
		return "", err
	}
	return r.propagation(ctx, since, "List", r.listed(0), noAssociation)
}

// measureAudience waits, because IAM takes a while to spread a new role or audience.
func (r *run) measureAudience(ctx context.Context) (string, error) {
	_, err := r.await(ctx, time.Now(), func(ctx context.Context) error {
		_, err := r.sts.AssumeRoleWithWebIdentity(ctx, &sts.AssumeRoleWithWebIdentityInput{
			RoleArn: r.roleARN(first), RoleSessionName: new(probe), WebIdentityToken: &r.token,
		})
		return err
	})
	return "accepts " + audience, err
}
