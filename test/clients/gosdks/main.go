// Command gosdks is one of the Go clients under test: go-v2, go-v1 or minio-go.
// For each line of input it prints "ok" and its identity, or "error" and the
// reason. It is a module of its own so that podcreds does not depend on them.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	awsv1 "github.com/aws/aws-sdk-go/aws"         //nolint:staticcheck // The deprecated SDK is the client under test.
	"github.com/aws/aws-sdk-go/aws/session"       //nolint:staticcheck // The deprecated SDK is the client under test.
	stsv1 "github.com/aws/aws-sdk-go/service/sts" //nolint:staticcheck // The deprecated SDK is the client under test.
	minio "github.com/minio/minio-go/v7/pkg/credentials"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	identify, err := newClient(ctx, os.Args[len(os.Args)-1])
	if err != nil {
		return err
	}
	fmt.Println("ready")
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		if identity, err := identify(); err != nil {
			fmt.Println("error", strings.ReplaceAll(err.Error(), "\n", " "))
		} else {
			fmt.Println("ok", identity)
		}
	}
	return input.Err()
}

func newClient(ctx context.Context, name string) (func() (string, error), error) {
	switch name {
	case "go-v2":
		cfg, err := config.LoadDefaultConfig(ctx)
		api := sts.NewFromConfig(cfg)
		return func() (string, error) {
			out, err := api.GetCallerIdentity(ctx, nil)
			if err != nil {
				return "", err
			}
			return *out.Arn, nil
		}, err
	case "go-v1":
		s, err := session.NewSession()
		if err != nil {
			return nil, err
		}
		// This SDK predates AWS_ENDPOINT_URL.
		api := stsv1.New(s, awsv1.NewConfig().WithEndpoint(os.Getenv("AWS_ENDPOINT_URL")))
		return func() (string, error) {
			out, err := api.GetCallerIdentityWithContext(ctx, nil)
			return awsv1.StringValue(out.Arn), err
		}, nil
	case "minio-go":
		// Without this variable it would call the instance metadata address.
		if os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") == "" {
			return nil, errors.New("the pod is not wired")
		}
		// It speaks only S3, so it reports the key that it would sign with.
		provider := minio.NewIAM("")
		return func() (string, error) {
			value, err := provider.GetWithContext(nil)
			return value.AccessKeyID, err
		}, nil
	}
	return nil, errors.New("usage: gosdks go-v2|go-v1|minio-go")
}
