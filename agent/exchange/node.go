package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"podcreds.io/podcreds/internal/podidentity"
)

// rereadAfter is how soon a replaced credentials file is noticed.
const rereadAfter = 5 * time.Second

var errNodeCredentials = errors.New("the node's own credentials cannot be had")

// LoadSettings reads the SDK's standard settings, with the node as the identity.
// Rotate takes its credentials from the shared file, again and again. It makes no call.
func LoadSettings(ctx context.Context, rotate bool) (aws.Config, error) {
	// A webhook may have wired the agent's own pod. The SDK would prefer those
	// variables to the node's identity, and the agent would then call itself.
	for _, name := range []string{
		podidentity.EnvFullURI, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN",
	} {
		if err := os.Unsetenv(name); err != nil {
			return aws.Config{}, err
		}
	}
	options := []func(*config.LoadOptions) error{
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
		config.WithLogger(logging.Nop{}),
	}
	if rotate {
		options = append(options, config.WithCredentialsProvider(aws.CredentialsProviderFunc(readSharedFile)))
	}
	sdk, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return sdk, fmt.Errorf("AWS settings: %w", err)
	}
	sdk.Region = strings.ToLower(strings.TrimSpace(sdk.Region))
	provider := sdk.Credentials
	sdk.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		credentials, err := provider.Retrieve(ctx)
		if err != nil {
			return credentials, fmt.Errorf("%w: %s", errNodeCredentials, scrub(err.Error()))
		}
		return credentials, nil
	})
	return sdk, nil
}

// readSharedFile serves hybrid nodes, whose file appears late and is replaced while the agent runs.
func readSharedFile(ctx context.Context) (aws.Credentials, error) {
	env, err := config.NewEnvConfig()
	if err != nil {
		return aws.Credentials{}, err
	}
	file := cmp.Or(env.SharedCredentialsFile, config.DefaultSharedCredentialsFilename())
	name := cmp.Or(env.SharedConfigProfile, config.DefaultSharedConfigProfile)
	profile, err := config.LoadSharedConfigProfile(ctx, name, func(options *config.LoadSharedConfigOptions) {
		options.CredentialsFiles, options.ConfigFiles = []string{file}, []string{}
	})
	// The parser's error could quote a line of the file.
	if err != nil || !profile.Credentials.HasKeys() {
		return aws.Credentials{}, fmt.Errorf("%s is missing or has no keys for profile %s", file, name)
	}
	credentials := profile.Credentials
	credentials.CanExpire, credentials.Expires = true, time.Now().Add(rereadAfter)
	return credentials, nil
}
