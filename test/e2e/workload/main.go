// Command workload is what the end-to-end tests run in pods.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

func main() {
	commands := map[string]func(context.Context) error{"aws-node": awsNode, "whoami": whoami, "load": load}
	if len(os.Args) != 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: workload aws-node|whoami|load")
	}
	if err := commands[os.Args[1]](context.Background()); err != nil {
		log.Fatal(err)
	}
}

// whoami asks for credentials exactly once, and prints whose they are.
func whoami(ctx context.Context) error {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRetryMaxAttempts(1),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) { o.Retryer = aws.NopRetryer{} }))
	if err != nil {
		return err
	}
	identity, err := sts.NewFromConfig(cfg).GetCallerIdentity(ctx, nil)
	if err == nil {
		fmt.Println(*identity.Arn)
	}
	return err
}

// awsNode starts as the VPC CNI does. Its daemon tries one AWS call 12 times and
// then exits, while the container lives on until the liveness probe misses /up.
func awsNode(ctx context.Context) error {
	if err := ipamd(ctx); err != nil {
		log.Println("the daemon has exited:", err)
	}
	time.Sleep(time.Hour)
	return nil
}

func ipamd(ctx context.Context) error {
	cfg, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return err
	}
	// Any call that the node role is denied will do, and EC2's client takes minutes to compile.
	client, input := eks.NewFromConfig(cfg), &eks.ListPodIdentityAssociationsInput{ClusterName: aws.String(os.Getenv("CLUSTER_NAME"))}
	for try := 1; try <= 12; try++ {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		_, err = client.ListPodIdentityAssociations(ctx, input)
		cancel()
		if err == nil {
			dir := os.Getenv("CNI_DIR")
			network, err := os.ReadFile(filepath.Join(dir, "network.conflist"))
			return errors.Join(err, os.WriteFile(filepath.Join(dir, "net.d", "10-aws.conflist"), network, 0o600), os.WriteFile("/up", nil, 0o600))
		}
		log.Printf("try %d: %v", try, err)
	}
	return err
}

// load fetches credentials, each time on a new connection and with no retry,
// until /stop appears. It prints how many fetches worked and how many failed.
func load(ctx context.Context) error {
	token, err := os.ReadFile(os.Getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"))
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI"), http.NoBody)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", string(token))
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}

	var served, lost int
	for end := time.Now().Add(15 * time.Minute); time.Now().Before(end); time.Sleep(4 * time.Millisecond) {
		if _, err := os.Stat("/stop"); err == nil {
			fmt.Printf("served %d lost %d\n", served, lost)
			return nil
		}
		if err := fetch(client, request); err != nil {
			lost++
			log.Println(err)
		} else if served++; served == 1 {
			fmt.Println("started")
		}
	}
	return errors.New("nobody stopped the load")
}

func fetch(client *http.Client, request *http.Request) error {
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}
