// Package podidentity names where EKS and the AWS SDKs expect a node's agent, and the token that it takes.
package podidentity

// SDKs send a token over plain HTTP to these addresses and, loopback and ECS aside, to no other.
const (
	IPv4 = "169.254.170.23"
	IPv6 = "fd00:ec2::23"
)

// Path is where credentials are served.
const Path = "/v1/credentials"

// The variables that tell an SDK the agent's URL and the file of its token.
const (
	EnvFullURI   = "AWS_CONTAINER_CREDENTIALS_FULL_URI"
	EnvTokenFile = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
)

// EnvToken holds the Authorization header itself, which SDKs have sent since long before they read a file.
const EnvToken = "AWS_CONTAINER_AUTHORIZATION_TOKEN"

// RelayAddress is where the relay listens inside its pod.
const RelayAddress = "127.0.0.1:2717"

// Audience is the one that EKS Auth accepts.
const Audience = "pods.eks.amazonaws.com"
