package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"podcreds.io/podcreds/test/wait"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run NAMESPACE/SERVICEACCOUNT COMMAND...",
		Short: "Run a command in a new pod, and show its output",
		Args:  cobra.MinimumNArgs(2), PreRunE: needPlayground,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, account, ok := strings.Cut(args[0], "/")
			if !ok {
				return fmt.Errorf("%q is not a namespace and a service account, such as default/default", args[0])
			}
			if args[1] == "--" {
				args = args[1:]
			}
			return runPod(cmd.Context(), namespace, account, args[1:])
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// runPod leaves the pod behind, to be looked at.
func runPod(ctx context.Context, namespace, account string, command []string) error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	config.QPS = -1
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	pods := client.Pods(namespace)
	pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: account + "-"}, Spec: corev1.PodSpec{
		ServiceAccountName: account, RestartPolicy: corev1.RestartPolicyNever,
		Containers: []corev1.Container{{Name: "main", Image: "any", Command: command}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	name := pod.Name
	fmt.Fprintln(os.Stderr, "pod/"+name)
	await := func(what string, reached func() bool) error {
		return wait.Until(ctx, what, func() (err error) {
			if pod, err = pods.Get(ctx, name, metav1.GetOptions{}); err == nil && !reached() {
				err = errors.New("it is " + string(pod.Status.Phase))
			}
			return err
		})
	}
	if err := await("the pod to start", func() bool { return pod.Status.Phase != corev1.PodPending }); err != nil {
		return err
	}
	logs, err := pods.GetLogs(name, &corev1.PodLogOptions{Container: "main", Follow: true}).Stream(ctx)
	if err != nil {
		return err
	}
	defer logs.Close()
	if _, err := io.Copy(os.Stdout, logs); err != nil {
		return err
	}
	if err := await("the pod to end", func() bool { return pod.Status.Phase != corev1.PodRunning }); err != nil || pod.Status.Phase == corev1.PodSucceeded {
		return err
	}
	return exitCode(1)
}

// commandOf returns what a container runs. The playground pulls no image, so
// programs come from this machine, and only the AWS CLI's image has an entry point.
func commandOf(c corev1.Container) []string {
	command := c.Command
	if len(command) == 0 && strings.Contains(c.Image, "aws-cli") {
		command = []string{"aws"}
	}
	if command = append(command[:len(command):len(command)], c.Args...); len(command) == 0 {
		return []string{"sleep", "86400"}
	}
	return command
}
