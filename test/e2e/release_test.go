//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/tools"
)

const release = "v1.2.3"

func releaseDir() string { return filepath.Join(nodes.Dir(), "release") }

// buildRelease builds for this platform only, since each other one compiles every dependency anew.
func buildRelease(ctx context.Context, root string) error {
	out, err := exec.CommandContext(ctx, "make", "-C", root, "dist", "VERSION="+release, "DIST="+releaseDir(),
		"PLATFORMS=linux/"+runtime.GOARCH, "ARCHES="+runtime.GOARCH).CombinedOutput()
	if err != nil {
		return fmt.Errorf("make dist: %w\n%s", err, out)
	}
	return nil
}

// inRelease runs a script among the release's files, with nothing of the checkout at hand.
func (c *cluster) inRelease(script string) string {
	c.t.Helper()
	cmd := exec.CommandContext(c.t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = releaseDir(), []string{
		"PATH=" + releaseDir() + ":" + filepath.Dir(tools.Path(c.t, "kubectl")) + ":" + os.Getenv("PATH"),
		"KUBECONFIG=" + c.Kubeconfig, "HOME=" + c.Dir, "R=podcreds_" + release, "ARCH=" + runtime.GOARCH,
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestFromTheReleaseAlone(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.inRelease(`
		test "$(sha256sum --check ${R}_checksums.txt | wc -l)" = 6
		grep -q github.com/aws/aws-sdk-go-v2/service/eksauth ${R}_image_$ARCH.spdx.json
		tar -xzf ${R}_linux_$ARCH.tar.gz && test -s LICENSE`)
	c.check(contains(c.inRelease(`
		export KREW_NO_UPGRADE_CHECK=1 PATH=$HOME/.krew/bin:$PATH
		`+tools.Path(t, "krew")+` install --manifest ${R}_krew.yaml --archive ${R}_krew_linux_$ARCH.tar.gz
		$HOME/.krew/bin/kubectl-podcreds version`), release+"\n"))
	node := c.boot(workingNode)
	c.onNode(node, "ctr --namespace k8s.io images import "+filepath.Join(releaseDir(), "podcreds_"+release+"_image.tar"))
	c.join(node)
	c.GrantWebhook()

	_, err := c.Helm(t.Context(), filepath.Join(releaseDir(), "podcreds-1.2.3.tgz"), "image.tag=")
	c.check(err)
	c.awaitInstall()
	c.expectWorks("from-the-chart", node.Name)
	c.check(contains(c.inRelease("podcreds version; kubectl podcreds explain --help"), release+"\n"))
	c.check(contains(c.inRelease("kubectl __complete podcreds explain -n from-the-chart who"), "whoami\n"))
	c.check(contains(c.inRelease("kubectl podcreds status || true"), release))

	_, err = c.Run(t.Context(), "helm", "uninstall", "podcreds", "--namespace", system)
	c.check(err)
	c.awaitPods(system, "app.kubernetes.io/name=podcreds", 0, nil)
	// The plain YAML would call AWS itself, so no pod may start before it has the emulator's address.
	c.inRelease(fmt.Sprintf(`
		sed -e 's/__CLUSTER_NAME__/%s/; s/__REGION__/%s/; s|__IMAGE__|%s|; s/replicas: 2/replicas: 1/' \
			-e 's|^\( *\)env:$|&\n\1  - {name: AWS_ENDPOINT_URL, value: "%s"}\n\1  - {name: AWS_EC2_METADATA_SERVICE_ENDPOINT, value: "%[4]s"}|' $R.yaml |
			kubectl apply --server-side --force-conflicts -f -`, awsemu.Cluster, awsemu.Region, repository, c.AWSURL))
	c.awaitInstall()
	c.expectWorks("from-plain-yaml", node.Name)
}
