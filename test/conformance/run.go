package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eksauth"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	audience = "pods.eks.amazonaws.com"
	// tagKey marks all that a run creates, with the run's name.
	tagKey = "podcreds.io/conformance"
	// pollPause keeps a run to four calls a second at each service.
	pollPause = 250 * time.Millisecond
)

// run is one run on one cluster.
type run struct {
	options
	kube *kubernetes.Clientset
	eks  *eks.Client
	auth *eksauth.Client
	iam  *iam.Client
	sts  *sts.Client

	// name is the namespace's, and begins each role's.
	name       string
	clusterARN arn.ARN
	// issuer is the cluster's OIDC issuer, with no scheme.
	issuer string
	// providerAudiences is nil if the AWS account has no provider for the issuer.
	providerAudiences []string
	kubernetes, wired string

	// token is that of the pod "probe", with which the run calls AWS as an agent would.
	token string
	// associations holds the id of each service account's association.
	associations map[string]string
	created      []resource
	results      []result
}

// connect only reads.
func connect(ctx context.Context, o options) (*run, error) {
	kubeconfig, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	kubeconfig.QPS, kubeconfig.Timeout, kubeconfig.WarningHandler = -1, time.Minute, rest.NoWarnings{}
	settings, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, err
	}
	if settings.Region == "" {
		return nil, errors.New("set AWS_REGION to the cluster's region")
	}
	r := &run{
		options: o, name: "podcreds-conformance-" + strings.ToLower(rand.Text()[:6]), associations: map[string]string{},
		eks: eks.NewFromConfig(settings), iam: iam.NewFromConfig(settings), sts: sts.NewFromConfig(settings),
		// Every answer is part of the measurement.
		auth: eksauth.NewFromConfig(settings, func(o *eksauth.Options) { o.Retryer = aws.NopRetryer{} }),
	}
	if r.kube, err = kubernetes.NewForConfig(kubeconfig); err != nil {
		return nil, err
	}
	if err := r.identify(ctx); err != nil {
		return nil, err
	}
	if _, err := r.kube.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(ctx, "podcreds", metav1.GetOptions{}); err != nil {
		return nil, fmt.Errorf("install podcreds first: %w", err)
	}
	provider, err := r.iam.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: r.providerARN()})
	if err == nil {
		r.providerAudiences = append([]string{}, provider.ClientIDList...)
	}
	return r, unlessGone(err)
}

// identify makes sure that the kubeconfig and the name mean one cluster.
func (r *run) identify(ctx context.Context) error {
	described, err := r.eks.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &r.cluster})
	if err != nil {
		return err
	}
	if r.clusterARN, err = arn.Parse(aws.ToString(described.Cluster.Arn)); err != nil {
		return err
	}
	data, err := r.kube.RESTClient().Get().AbsPath("/.well-known/openid-configuration").DoRaw(ctx)
	if err != nil {
		return err
	}
	var discovery struct{ Issuer string }
	if err := json.Unmarshal(data, &discovery); err != nil {
		return err
	}
	if identity := described.Cluster.Identity; identity == nil || identity.Oidc == nil || aws.ToString(identity.Oidc.Issuer) != discovery.Issuer {
		return fmt.Errorf("the kubeconfig points at another cluster than %s: run aws eks update-kubeconfig --name %[1]s", r.cluster)
	}
	version, err := r.kube.ServerVersion()
	if err == nil {
		r.issuer, r.kubernetes = strings.TrimPrefix(discovery.Issuer, "https://"), version.GitVersion
	}
	return err
}

func (r *run) iamARN(resource string) *string {
	return new(arn.ARN{Partition: r.clusterARN.Partition, Service: "iam", AccountID: r.clusterARN.AccountID, Resource: resource}.String())
}

func (r *run) providerARN() *string { return r.iamARN("oidc-provider/" + r.issuer) }

func (r *run) roleName(role string) string { return r.name + "-" + role }

func (r *run) roleARN(role string) *string { return r.iamARN("role/" + r.roleName(role)) }

// roleOf returns which of the run's roles a session has, or else the session's ARN.
func (r *run) roleOf(session string) string {
	_, rest, ours := strings.Cut(session, ":assumed-role/"+r.name+"-")
	if role, _, _ := strings.Cut(rest, "/"); ours {
		return role
	}
	return session
}

// errorCode names an error of AWS, and is empty for any other.
func errorCode(err error) string {
	if known, ok := errors.AsType[smithy.APIError](err); ok {
		return known.ErrorCode()
	}
	return ""
}

func unlessGone(err error) error {
	if slices.Contains([]string{"NoSuchEntity", "ResourceNotFoundException"}, errorCode(err)) {
		return nil
	}
	return err
}

// fatalError ends a wait at once.
type fatalError struct{ error }

// await polls until check returns nil, and returns how long after since that was.
func (r *run) await(ctx context.Context, since time.Time, check func(context.Context) error) (time.Duration, error) {
	for deadline := time.Now().Add(r.patience); ; {
		try, cancel := context.WithTimeout(ctx, time.Minute)
		err := check(try)
		cancel()
		took := time.Since(since).Round(10 * time.Millisecond)
		if _, fatal := errors.AsType[fatalError](err); err == nil || fatal {
			return took, err
		}
		if time.Now().After(deadline) {
			return took, fmt.Errorf("still after %s: %w", r.patience, err)
		}
		select {
		case <-ctx.Done():
			return took, ctx.Err()
		case <-time.After(pollPause):
		}
	}
}
