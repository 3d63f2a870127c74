package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"podcreds.io/podcreds/internal/partition"
	"podcreds.io/podcreds/internal/settings"
)

// loadAWS reads the SDK's settings and completes the wiring settings that
// depend on them. Only --compose-role-arn makes it call anything.
func (o *options) loadAWS(ctx context.Context) (aws.Config, error) {
	if o.clusterName == "" && !o.composeRoleARN {
		return aws.Config{}, nil
	}
	region := strings.ToLower(cmp.Or(settings.Env("AWS_REGION"), settings.Env("AWS_DEFAULT_REGION")))
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(region), config.WithDefaultRegion(o.wiring.Region))
	if err != nil {
		return loaded, fmt.Errorf("read the AWS settings: %w", err)
	}
	if o.clusterName != "" {
		if loaded.Region == "" {
			return loaded, errors.New("--cluster-name needs the cluster's region: set AWS_REGION or --aws-default-region")
		}
		o.wiring.Region = cmp.Or(o.wiring.Region, loaded.Region)
	}
	if o.composeRoleARN {
		identity, err := imds.NewFromConfig(loaded).GetInstanceIdentityDocument(ctx, nil)
		if err != nil {
			return loaded, fmt.Errorf("--compose-role-arn needs instance metadata: %w", err)
		}
		o.wiring.RolePrefix = "arn:" + partition.Of(identity.Region) + ":iam::" + identity.AccountID + ":role/"
	}
	return loaded, nil
}
