package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/status"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

const starting = "Starting the playground. The first run installs and compiles its parts, which takes a few minutes."

const welcome = `
The playground is up, %s. In another terminal:

  source %s

That sets KUBECONFIG=%s,
aims the AWS CLI at the emulator, and puts the commands below on your PATH.

1. Give a service account a role, and use it at once:
     aws eks create-pod-identity-association --cluster-name test --namespace default \
       --service-account default --role-arn arn:aws:iam::111122223333:role/reader
     playground run default/default aws sts get-caller-identity

2. Make AWS slow to learn of an association. The pod waits, and gets its role:
     playground lag 3s
     kubectl create serviceaccount late
     aws eks create-pod-identity-association --cluster-name test --namespace default \
       --service-account late --role-arn arn:aws:iam::111122223333:role/writer
     playground run default/late aws sts get-caller-identity

3. Ask why a service account has no credentials:
     kubectl create serviceaccount lost
     podcreds explain sa/lost

4. Take EKS Auth away, and bring it back:
     playground outage eks-auth
     playground run default/default aws sts get-caller-identity
     playground outage off

5. See what podcreds knows:
     kubectl get podcreds --all-namespaces
     podcreds status

docs/first-workload.md works here too. Ctrl-C removes everything.
`

// programs returns the paths of what a user of the playground runs, by name. It may need the network.
func programs(ctx context.Context) (map[string]string, error) {
	self, err := os.Executable()
	found, errs := map[string]string{"playground": self}, []error{err}
	for _, name := range []string{"kubectl", "aws"} {
		found[name], err = tools.Find(ctx, name)
		errs = append(errs, err)
	}
	found["podcreds"], err = tools.BuildStatic(ctx, "./cmd/podcreds")
	return found, errors.Join(append(errs, err)...)
}

// session is a running cluster, as its user sees it.
type session struct {
	plane *controlplane.ControlPlane
	aws   *awsemu.Emulator
	// kind completes "The playground is up".
	kind           string
	apiURL, awsURL string
	programs       map[string]string
}

// serveAWS serves the emulator and its controls until the listener closes.
func (s *session) serveAWS(listener net.Listener) {
	mux := http.NewServeMux()
	mux.Handle("/", s.aws)
	mux.Handle("POST "+faultPath+"{name}", faults{s.aws})
	_ = http.Serve(listener, mux)
}

// open lasts until ctx ends or, if there is one, the command does.
func (s *session) open(ctx context.Context, command []string) error {
	for _, role := range []string{"reader", "writer"} {
		s.aws.PutRole(awsemu.Role{ARN: role, TrustPodIdentity: true, TrustAccounts: []string{"*"}})
	}
	if err := wait.Until(ctx, "podcreds", func() error { return s.ready(ctx) }); err != nil {
		return errors.Join(err, ctx.Err())
	}
	bin, kubeconfig, file := filepath.Join(s.plane.Dir, "bin"), filepath.Join(s.plane.Dir, "user.kubeconfig"), filepath.Join(s.plane.Dir, "env")
	err := errors.Join(os.Mkdir(bin, 0o700), s.plane.WriteKubeconfig(kubeconfig, s.apiURL, s.plane.Token(controlplane.Admin)))
	for name, path := range s.programs {
		err = errors.Join(err, os.Symlink(path, filepath.Join(bin, name)))
	}
	if err := errors.Join(err, os.WriteFile(file, s.environment(bin, kubeconfig), 0o600)); err != nil {
		return err
	}
	if len(command) == 0 {
		fmt.Printf(welcome, s.kind, file, kubeconfig)
		<-ctx.Done()
		return nil
	}
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", `. "$0" && exec "$@"`, file}, command...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// It may have things to remove.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	return codeOf(cmd.Run())
}

// ready is nil once a user's first pod would work.
func (s *session) ready(ctx context.Context) error {
	if _, err := s.plane.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{}); err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, s.programs["podcreds"], "status", "--output=json", "--kubeconfig="+s.plane.Kubeconfig).Output()
	var report status.Report
	if err != nil || json.Unmarshal(out, &report) != nil ||
		!slices.ContainsFunc(report.Checks, func(c check.Check) bool { return c.Name == "mirror" && c.Level == check.OK }) {
		return errors.Join(err, fmt.Errorf("its status is %s", out))
	}
	return nil
}

// environment is a shell script. It drops the user's own AWS settings, so that nothing reaches a real account.
func (s *session) environment(bin, kubeconfig string) []byte {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	script := fmt.Appendf(nil, `for name in $(env | sed -n 's/^\(AWS_[A-Z0-9_]*\)=.*/\1/p'); do unset "$name"; done
export PATH=%s:"$PATH" NO_PROXY="127.0.0.1,${NO_PROXY-}" no_proxy="127.0.0.1,${no_proxy-}"
`, quote(bin))
	admin := s.aws.Login(s.aws.PutRole(awsemu.Role{ARN: "admin", Allow: []string{"*"}}))
	for _, variable := range append(admin.Env(),
		"KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+filepath.Join(s.plane.Dir, "cache"), controlVariable+"="+s.awsURL,
		"AWS_ENDPOINT_URL="+s.awsURL, "AWS_REGION="+awsemu.Region, "AWS_DEFAULT_REGION="+awsemu.Region, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "AWS_PAGER=",
	) {
		script = fmt.Appendf(script, "export %s\n", quote(variable))
	}
	return script
}
