package report

import (
	"os"

	"podcreds.io/podcreds/internal/association"
)

// Cause classifies an outcome. It is the error body's code, the Event's reason and the metrics' label.
type Cause string

// The outcomes of a request. Advice has the words for all but Served.
const (
	Served              Cause = "Served"
	MissingToken        Cause = "MissingToken"
	MalformedToken      Cause = "MalformedToken"
	TokenRejected       Cause = "TokenRejected"
	TokenExpired        Cause = "TokenExpired"
	WrongNode           Cause = "WrongNode"
	PodGone             Cause = "PodGone"
	NoAssociation       Cause = "NoAssociation"
	AssociationUnknown  Cause = "AssociationUnknown"
	AssociationInvalid  Cause = "AssociationInvalid"
	TrustRefused        Cause = "TrustRefused"
	NodeRoleDenied      Cause = "NodeRoleDenied"
	NodeCredentials     Cause = "NodeCredentials"
	WrongCluster        Cause = "WrongCluster"
	WrongRegion         Cause = "WrongRegion"
	RequestRejected     Cause = "RequestRejected"
	Throttled           Cause = "Throttled"
	UpstreamUnavailable Cause = "UpstreamUnavailable"
	TooManyRequests     Cause = "TooManyRequests"
)

// Why no request is answered at all. The first is the start gate's finding, and the second a probe's.
const (
	NoAnswer Cause = "NoAnswer"
	Standby  Cause = "AgentStandby"
)

// WrongSetting reports a cause that only a change to the chart's cluster name or region cures.
func (c Cause) WrongSetting() bool { return c == WrongCluster || c == WrongRegion }

// Step is where a request failed.
type Step string

// The steps. Advice for AnyStep applies where there is none for the step itself.
const (
	AnyStep     Step = ""
	AtEKSAuth   Step = "EKS Auth"
	AtSTS       Step = "STS"
	AtChainedTo Step = "STS, target role"
)

// Advice is the words for a cause. A word such as ${account} stands for a fact.
type Advice struct {
	Cause         Cause
	Step          Step
	Sentence, Fix string
}

// AllAdvice is the one table behind the HTTP error, the Event, the CLI and docs/troubleshooting.md.
func AllAdvice() []Advice { return advice }

var advice = []Advice{
	{NoAssociation, AtEKSAuth, "service account ${account} has no association in cluster ${cluster}, or a new one has not reached EKS Auth yet",
		"Create one with `aws eks create-pod-identity-association --cluster-name ${cluster} --namespace ${namespace} --service-account ${name} --role-arn ROLE_ARN`, " +
			"and this pod gets credentials with no restart"},
	{NoAssociation, AnyStep, "service account ${account} has no association",
		"Create an Association (podcreds.io/v1alpha1) named ${name} in namespace ${namespace} with spec.roleArn, and this pod gets credentials with no restart"},
	{AssociationUnknown, AnyStep, "the agent cannot read Association objects, so it does not know the role of service account ${account}",
		"Check that the podcreds CRDs are installed and that the agent can reach the API server"},
	{AssociationInvalid, AnyStep, "AWS would refuse the association of service account ${account}, once its names are filled in",
		"Correct the ClusterAssociation, or give the service account an Association of its own"},
	{TrustRefused, AtEKSAuth, "EKS Auth refused service account ${account} its role",
		"The role's trust policy must allow sts:AssumeRole and sts:TagSession for pods.eks.amazonaws.com"},
	{TrustRefused, AtSTS, "STS refused service account ${account} its role",
		"The trust policy of ${role} must allow sts:AssumeRoleWithWebIdentity for the cluster's OIDC provider, the token's audience and the subject system:serviceaccount:${namespace}:${name}"},
	{TrustRefused, AtChainedTo, "STS refused service account ${account} its target role",
		"The trust policy of ${role} must allow sts:AssumeRole for ${caller}, with the external id if it asks for one, and that role must be allowed to call it"},
	{NodeRoleDenied, AnyStep, "EKS Auth denied the node's role when it asked for service account ${account}",
		"Allow eks-auth:AssumeRoleForPodIdentity on the node role. If it is allowed, look for a permissions boundary or an SCP"},
	{NodeCredentials, AnyStep, "the agent cannot sign as the node, so it cannot ask for service account ${account}",
		"Check the node's instance profile and clock, or a hybrid node's credentials file"},
	{WrongCluster, AnyStep, "podcreds is set up for EKS cluster ${cluster} in ${region}, which is not this cluster",
		"Correct the chart's clusterName, and check its region"},
	{WrongRegion, AnyStep, "podcreds is set up for region ${region}, which is not this cluster's", "Correct the chart's region"},
	{Throttled, AnyStep, "${service} is throttling the AWS account, so service account ${account} has to wait",
		"The agent keeps trying. If this lasts, look for other clusters that use up the AWS account's quota, or ask AWS to raise it"},
	{UpstreamUnavailable, AnyStep, "${service} has failed to answer for service account ${account}",
		"The agent keeps trying. If this lasts, check the node's route, proxy or VPC endpoint for ${service}"},
	{RequestRejected, AtEKSAuth, "EKS Auth rejected the request for service account ${account}", "Check the association, and that the cluster's name is ${cluster}"},
	{RequestRejected, AnyStep, "STS rejected the request for service account ${account}",
		"Check the Association's duration against the role's maximum, its policy, and that STS is active in the region"},
	{TokenRejected, AtEKSAuth, "EKS Auth rejected the token of service account ${account}", "It must come from cluster ${cluster}, with the audience pods.eks.amazonaws.com"},
	{TokenRejected, AtSTS, "STS rejected the token of service account ${account}",
		"The AWS account of ${role} needs an IAM OIDC provider for the cluster's issuer, with the token's audience in its client list"},
	{TokenRejected, AnyStep, "the agent does not accept the token", "Send the contents of the file in AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"},
	{TokenExpired, AnyStep, "the token of service account ${account} has expired",
		"The kubelet rotates it: read the file in AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE again for each request, and do not copy it or mount it with subPath. Else check the node's clock"},
	{MissingToken, AnyStep, "the request has no Authorization header",
		"Set AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE to the pod's projected token, and use an AWS SDK from November 2023 or later, which reads it. For an older one, annotate the pod with podcreds.io/relay=true"},
	{MalformedToken, AnyStep, "the Authorization header is not a service account token", "Send the contents of the file in AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"},
	{WrongNode, AnyStep, "the token of service account ${account} belongs to a pod on another node", "A pod must ask the agent on its own node"},
	{PodGone, AnyStep, "the token of service account ${account} belongs to a pod that has finished or been deleted", "Use the token of a pod that is running"},
	{TooManyRequests, AnyStep, "the agent is at one of its limits", "Try again in a few seconds, and share one SDK client in the program"},
}

// Step returns where the request failed.
func (f *Facts) Step() Step {
	switch {
	case f.Origin == association.EKS:
		return AtEKSAuth
	case f.Origin == "":
		return AnyStep
	case f.Caller != "":
		return AtChainedTo
	}
	return AtSTS
}

// Advice returns the words for the facts. It is false for a cause that is newer than this program.
func (f *Facts) Advice() (Advice, bool) {
	for _, a := range advice {
		if a.Cause == f.Cause && (a.Step == AnyStep || a.Step == f.Step()) {
			a.Sentence, a.Fix = os.Expand(a.Sentence, f.word), os.Expand(a.Fix, f.word)
			return a, true
		}
	}
	return Advice{}, false
}

func (f *Facts) word(name string) string {
	switch name {
	case "account":
		return f.Account.String()
	case "namespace":
		return f.Account.Namespace
	case "name":
		return f.Account.Name
	case "role":
		return f.Role
	case "caller":
		return f.Caller
	case "cluster":
		return f.Cluster
	case "region":
		return f.Region
	}
	return map[Step]string{AnyStep: "AWS", AtEKSAuth: "EKS Auth", AtSTS: "STS", AtChainedTo: "STS"}[f.Step()]
}

// Describe returns the whole message: what happened, the fix and the details.
func (f *Facts) Describe() string {
	a, _ := f.Advice()
	if f.Detail == "" {
		return a.Sentence + ". " + a.Fix
	}
	return a.Sentence + ". " + a.Fix + ". Details: " + f.Detail
}
