package nodes

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"podcreds.io/podcreds/test/wait"
)

const (
	dirPattern = "podcreds-rig-*"
	// lockName appears only once it is locked, so an unlocked one belongs to a dead rig.
	lockName = "lock"
)

// claim makes a rig's directory and starts its janitor, a process that cleans up
// once release is called or this process dies.
func claim(ctx context.Context, self string) (dir string, release func() error, err error) {
	if err := sweep(ctx); err != nil {
		return "", nil, err
	}
	if dir, err = os.MkdirTemp("", dirPattern); err != nil {
		return "", nil, err
	}
	lock, err := os.CreateTemp(dir, "")
	if err != nil {
		return "", nil, err
	}
	defer lock.Close()
	if err := errors.Join(tryLock(lock), os.Rename(lock.Name(), filepath.Join(dir, lockName))); err != nil {
		return "", nil, err
	}

	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), janitorVariable+"="+dir)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{lock}, os.Stderr
	// In a session of its own it survives Ctrl-C and a kill of the process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	leash, err := cmd.StdinPipe()
	if err != nil {
		return "", nil, err
	}
	return dir, func() error { return errors.Join(leash.Close(), cmd.Wait()) }, cmd.Start()
}

func tryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

func janitor(dir string) error {
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	return removeRig(context.Background(), dir)
}

// sweep removes the rigs whose janitor was killed too.
func sweep(ctx context.Context) error {
	locks, err := filepath.Glob(filepath.Join(os.TempDir(), dirPattern, lockName))
	for _, path := range locks {
		lock, openErr := os.Open(path)
		if openErr != nil {
			continue // its janitor has just removed it
		}
		if tryLock(lock) == nil {
			err = errors.Join(err, removeRig(ctx, filepath.Dir(path)))
		}
		err = errors.Join(err, lock.Close())
	}
	return err
}

// removeRig retries, because the rig's processes may still be dying.
func removeRig(ctx context.Context, dir string) error {
	return wait.Until(ctx, "the removal of "+dir, func() error {
		if err := removeCgroups(filepath.Base(dir) + "-*"); err != nil {
			return err
		}
		return os.RemoveAll(dir)
	})
}
