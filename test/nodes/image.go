package nodes

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// BusyboxImage is on every node. It sleeps unless given a command, and is the sandbox image too.
const BusyboxImage = "localhost/busybox:test"

const imageSuffix = ".image.tar"

// ImageArchive returns where to write an image's archive for every node to import it.
func ImageArchive(image string) string {
	return filepath.Join(Dir(), strings.NewReplacer("/", "_", ":", "_").Replace(image)+imageSuffix)
}

// BuildImage makes an image of busybox and the given static programs, which go
// in /bin. Call it from Main's prepare.
func BuildImage(ctx context.Context, image string, programs ...string) error {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp(Dir(), "image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	source := filepath.Join(work, "context")
	bin := filepath.Join(source, "bin")
	if err := os.MkdirAll(bin, 0o755); err != nil { // Pods run as any uid.
		return err
	}
	if _, err := output(exec.CommandContext(ctx, "cp", append(programs, busybox, bin)...)); err != nil {
		return err
	}
	for _, applet := range []string{"sh", "sleep", "cat", "test", "touch", "id", "env", "wget", "httpd", "true", "false"} {
		err = errors.Join(err, os.Symlink("busybox", filepath.Join(bin, applet)))
	}
	const recipe = "FROM scratch\nCOPY bin /bin\nENV PATH=/bin\nCMD [\"sleep\", \"86400\"]\n"
	if err := errors.Join(err, os.WriteFile(filepath.Join(source, "Dockerfile"), []byte(recipe), 0o600)); err != nil {
		return err
	}
	store := []string{"--root", filepath.Join(work, "store"), "--runroot", filepath.Join(work, "run"), "--storage-driver", "vfs"}
	for _, args := range [][]string{
		{"build", "--pull-never", "--isolation", "chroot", "--tag", image, source},
		{"push", image, "docker-archive:" + ImageArchive(image) + ":" + image},
	} {
		if _, err := output(exec.CommandContext(ctx, "buildah", append(store, args...)...)); err != nil {
			return err
		}
	}
	return nil
}
