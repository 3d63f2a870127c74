// Package eks joins real kubelets and the AWS emulator into a cluster that the chart can be installed on.
package eks

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/tools"
)

const (
	// Repository is the chart's default.
	Repository = "localhost/podcreds"
	// Tag is that of BuildImage's image.
	Tag = "e2e"
	// Namespace is where Helm installs.
	Namespace = "kube-system"
)

// BuildImage builds podcreds' image for every node to import. Call it from the prepare of nodes.Main.
func BuildImage(ctx context.Context) error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	if _, err := tools.Find(ctx, "helm"); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, filepath.Join(root, "scripts", "image.sh"), "archive", Repository, nodes.ImageArchive(Repository))
	build.Env = append(os.Environ(), "VERSION="+Tag, "BUILDER=buildah")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("scripts/image.sh: %w\n%s", err, out)
	}
	return nil
}

// Cluster is a cluster and its AWS.
type Cluster struct {
	*nodes.Cluster
	AWS *awsemu.Emulator
	// AWSURL is where nodes and pods reach it.
	AWSURL string

	server *http.Server
}

// Start starts a cluster with no nodes and no podcreds. ctx bounds only the start.
func Start(ctx context.Context) (*Cluster, error) {
	cluster, err := nodes.Start(ctx)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cluster.Address, "0"))
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	aws := awsemu.New(awsemu.Config{Issuer: controlplane.Issuer, Keys: cluster.PublicKeys})
	c := &Cluster{Cluster: cluster, AWS: aws, AWSURL: "http://" + listener.Addr().String(), server: &http.Server{Handler: aws}}
	go func() { _ = c.server.Serve(listener) }()
	return c, nil
}

// Close ends the emulator and the cluster.
func (c *Cluster) Close() error { return errors.Join(c.server.Close(), c.Cluster.Close()) }

// AWSEnv points an SDK at the emulator. Only with onNode does it reach the node role.
func (c *Cluster) AWSEnv(onNode bool) []corev1.EnvVar {
	metadata := corev1.EnvVar{Name: "AWS_EC2_METADATA_DISABLED", Value: "true"}
	if onNode {
		metadata = corev1.EnvVar{Name: "AWS_EC2_METADATA_SERVICE_ENDPOINT", Value: c.AWSURL}
	}
	return []corev1.EnvVar{{Name: "AWS_ENDPOINT_URL", Value: c.AWSURL}, {Name: "AWS_ENDPOINT_URL_STS", Value: c.AWSURL}, metadata}
}

// Values returns the path of a values file that points both programs at the emulator.
func (c *Cluster) Values() (string, error) {
	type program struct {
		ExtraEnv []corev1.EnvVar `json:"extraEnv"`
	}
	values, err := yaml.Marshal(map[string]program{
		"agent":   {ExtraEnv: c.AWSEnv(true)},
		"webhook": {ExtraEnv: c.AWSEnv(false)},
	})
	path := filepath.Join(c.Dir, "values.yaml")
	return path, errors.Join(err, os.WriteFile(path, values, 0o600))
}

// Helm installs or upgrades a chart, and returns the notes. Each argument is a value, as key=value, or a flag.
func (c *Cluster) Helm(ctx context.Context, chart string, arguments ...string) (string, error) {
	values, err := c.Values()
	if err != nil {
		return "", err
	}
	args := []string{
		"upgrade", "--install", "podcreds", chart, "--namespace", Namespace, "--values", values,
		"--set", "clusterName=" + awsemu.Cluster + ",region=" + awsemu.Region + ",image.tag=" + Tag,
	}
	for _, argument := range arguments {
		if !strings.HasPrefix(argument, "--") {
			args = append(args, "--set")
		}
		args = append(args, argument)
	}
	return c.Run(ctx, "helm", args...)
}

// WebhookRole makes the role that the webhook needs, and returns its ARN.
func (c *Cluster) WebhookRole() string {
	return c.AWS.PutRole(awsemu.Role{
		ARN: "podcreds-webhook", TrustPodIdentity: true, Allow: []string{awsemu.ListAssociations, awsemu.DescribeAssociation},
	})
}

// GrantWebhook associates the webhook with its role.
func (c *Cluster) GrantWebhook() { c.AWS.Associate(Namespace, "podcreds-webhook", c.WebhookRole()) }
