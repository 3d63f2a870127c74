package wiring

import (
	"path"

	"podcreds.io/podcreds/internal/podidentity"
)

// Mode says which unlabelled pods late binding covers.
type Mode string

// The values of --late-binding.
const (
	Labelled Mode = "labelled"
	All      Mode = "all"
)

// Token says how a projected service account token reaches a container.
type Token struct {
	Audience  string `json:"audience"`
	Volume    string `json:"volume"`
	MountPath string `json:"mountPath"`
	File      string `json:"file"`
}

func (t Token) path() string { return path.Clean(t.MountPath + "/" + t.File) }

// Settings are the webhook's flags that shape wiring. The webhook publishes
// them as JSON for the CLI, so the field names are a stored format.
type Settings struct {
	LateBinding      Mode   `json:"lateBinding"`
	AnnotationPrefix string `json:"annotationPrefix"`
	Region           string `json:"region,omitempty"`
	RegionalSTS      bool   `json:"regionalSTS,omitempty"`
	// TokenExpiration is in seconds.
	TokenExpiration int64  `json:"tokenExpiration"`
	AgentURI        string `json:"agentURI"`
	AgentToken      Token  `json:"agentToken"`
	IRSAToken       Token  `json:"irsaToken"`
	// RolePrefix, such as "arn:aws:iam::111122223333:role/", completes a role
	// annotation that is not an ARN.
	RolePrefix string `json:"rolePrefix,omitempty"`
	// AgentImage runs the start gate and the relay. Without it neither is added.
	AgentImage string `json:"agentImage,omitempty"`
}

// Token lifetimes in seconds. The bounds are the API server's, which refuses a
// pod that is outside them.
const (
	defaultExpiration = 86400
	expirationJitter  = 7200
	minExpiration     = 600
	maxExpiration     = 1 << 32
)

// Defaults returns the settings of a webhook that was given no flags.
func Defaults() Settings {
	return Settings{
		LateBinding:      Labelled,
		AnnotationPrefix: "eks.amazonaws.com",
		TokenExpiration:  defaultExpiration,
		AgentURI:         DefaultURI,
		AgentToken: Token{
			Audience:  podidentity.Audience,
			Volume:    "eks-pod-identity-token",
			MountPath: "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount",
			File:      "eks-pod-identity-token",
		},
		IRSAToken: Token{
			Audience:  "sts.amazonaws.com",
			Volume:    "aws-iam-token",
			MountPath: "/var/run/secrets/eks.amazonaws.com/serviceaccount",
			File:      "token",
		},
	}
}
