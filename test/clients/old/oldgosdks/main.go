// Command oldgosdks is a Go SDK from before Pod Identity: go-v2 or go-v1. It speaks
// as gosdks does.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	awsv1 "github.com/aws/aws-sdk-go/aws"
	"github.com/aws/aws-sdk-go/aws/session"
	stsv1 "github.com/aws/aws-sdk-go/service/sts"
)

func main() {
	identify := map[string]func(string) func() (*string, error){"go-v1": v1, "go-v2": v2}[os.Args[1]](os.Getenv("AWS_ENDPOINT_URL"))
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if identity, err := identify(); err != nil {
			fmt.Println("error", strings.ReplaceAll(err.Error(), "\n", " "))
		} else {
			fmt.Println("ok", *identity)
		}
	}
}

func v1(endpoint string) func() (*string, error) {
	s, err := session.NewSession()
	if err != nil {
		log.Fatal(err)
	}
	api := stsv1.New(s, awsv1.NewConfig().WithEndpoint(endpoint))
	return func() (*string, error) {
		out, err := api.GetCallerIdentity(nil)
		return out.Arn, err
	}
}

func v2(endpoint string) func() (*string, error) {
	cfg, loadErr := config.LoadDefaultConfig(context.Background())
	api := sts.NewFromConfig(cfg, sts.WithEndpointResolver(sts.EndpointResolverFromURL(endpoint)))
	return func() (*string, error) {
		if loadErr != nil {
			return nil, loadErr
		}
		out, err := api.GetCallerIdentity(context.Background(), nil)
		if err != nil {
			return nil, err
		}
		return out.Arn, nil
	}
}
