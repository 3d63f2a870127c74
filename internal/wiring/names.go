// Package wiring holds the rules for giving a pod AWS credentials: whether it
// should be wired and why ([Settings.Decide]), the patch that does it
// ([Settings.Patch]), and whether it is ([Settings.Inspect]).
//
// Everything here is a pure function of a narrow view of the pod. Admission,
// repair and the CLI share it, so clients, caches and AWS SDKs stay out.
package wiring

import "podcreds.io/podcreds/internal/podidentity"

// Labels, annotations and other names that users and other programs rely on.
const (
	// SkipLabel exempts a pod whatever its value, as on EKS.
	SkipLabel = "eks.amazonaws.com/skip-pod-identity-webhook"
	// PodIdentityLabel marks a pod that is wired to an agent, by us or by EKS.
	PodIdentityLabel = "eks.amazonaws.com/pod-identity"
	// LateBindingLabel is read from the pod, its account and its namespace.
	LateBindingLabel = "podcreds.io/late-binding"
	// WiredAnnotation holds a [Stamp] on every pod that the webhook changed.
	WiredAnnotation = "podcreds.io/wired"
	// WaitAnnotation asks for the start gate, on the pod or its account.
	WaitAnnotation = "podcreds.io/wait"
	// RegionAnnotation set to "false", on the pod or its account, keeps the
	// region variables out, for pods whose image or AWS config file has one.
	RegionAnnotation = "podcreds.io/inject-region"
	// GateContainer is the start gate's init container.
	GateContainer = "podcreds-wait"
	// RelayAnnotation asks for the relay, on the pod or its account.
	RelayAnnotation = "podcreds.io/relay"
	// RelayContainer is the relay's native sidecar.
	RelayContainer = "podcreds-relay"
	// AgentNotReadyTaint is removed from a node once its agent is Ready.
	AgentNotReadyTaint = "podcreds.io/agent-not-ready"

	mirrorAnnotation = "kubernetes.io/config.mirror"
	fargateLabel     = "eks.amazonaws.com/fargate-profile"
)

// The AWS webhook's annotations, which follow [Settings.AnnotationPrefix].
const (
	roleSuffix        = "/role-arn"
	audienceSuffix    = "/audience"
	regionalSTSSuffix = "/sts-regional-endpoints"
	expirationSuffix  = "/token-expiration"
	skipSuffix        = "/skip-containers"
)

// The environment variables that wiring sets or must respect.
const (
	EnvFullURI          = podidentity.EnvFullURI
	EnvTokenFile        = podidentity.EnvTokenFile
	EnvRoleARN          = "AWS_ROLE_ARN"
	EnvWebIdentityFile  = "AWS_WEB_IDENTITY_TOKEN_FILE"
	EnvRegion           = "AWS_REGION"
	EnvDefaultRegion    = "AWS_DEFAULT_REGION"
	EnvRegionalSTS      = "AWS_STS_REGIONAL_ENDPOINTS"
	EnvMetadataDisabled = "AWS_EC2_METADATA_DISABLED"
	EnvMetadataMode     = "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"

	envRelativeURI = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"
	envAuthValue   = podidentity.EnvToken
	envSessionName = "AWS_ROLE_SESSION_NAME"
	envAccessKeyID = "AWS_ACCESS_KEY_ID"
	envProfile     = "AWS_PROFILE"
	// envAddedImage is set in the containers that podcreds adds, to the image that it gave them.
	envAddedImage = "ADDED_WITH_IMAGE"
	// envAssociation sets the relay's --association.
	envAssociation = "PODCREDS_ASSOCIATION"
)

// Where EKS expects the agent.
const (
	DefaultURI     = "http://" + podidentity.IPv4 + podidentity.Path
	DefaultURIIPv6 = "http://[" + podidentity.IPv6 + "]" + podidentity.Path
)

// RelayURI is where the containers of a pod find its relay.
const RelayURI = "http://" + podidentity.RelayAddress + podidentity.Path
