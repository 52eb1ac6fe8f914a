// Package daemon runs the real cuzk-daemon binary for a test, and talks to it. It knows nothing of chains or miners.
package daemon

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Keys names a set of 2 KiB development keys that the run script has made.
type Keys string

const (
	// ChainKeys are those whose verifying keys the chain has.
	ChainKeys Keys = "chain"
	// OtherKeys come from another seed. The daemon verifies its own proofs with them, and nobody else can.
	OtherKeys Keys = "other"
)

// Daemon is a socket, and one daemon after another that serves it. The test holds the socket as systemd would,
// so a caller waits while there is no daemon.
type Daemon struct {
	// Address is the socket's host and port.
	Address string

	t       *testing.T
	socket  *os.File
	process *exec.Cmd
	monitor *Client
}

// New opens a socket on loopback and starts a daemon on it. Both end with the test.
func New(t *testing.T, keys Keys) *Daemon {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	socket, err := listener.File()
	require.NoError(t, err)
	d := &Daemon{Address: listener.Addr().String(), t: t, socket: socket}
	require.NoError(t, listener.Close())
	t.Cleanup(func() {
		if d.process != nil {
			d.Kill()
		}
		require.NoError(t, socket.Close())
	})
	d.Start(keys)
	return d
}

// Start starts the next daemon, once the last has ended, and waits until it answers. Its counters begin at zero.
func (d *Daemon) Start(keys Keys) {
	require.Nil(d.t, d.process, "a daemon is running")
	// Only a shell can give LISTEN_PID the id that the daemon will have.
	process := exec.Command("sh", "-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec "$@"`, "sh",
		filepath.Join(os.Getenv("CUZK_BIN"), "cuzk-daemon"),
		"-c", os.DevNull,
		"--allow-dev-keys",
		"--params", filepath.Join(os.Getenv("CUZK_KEYS"), string(keys)),
		// The tests of one run share it, so that each circuit is compiled once.
		"--state-dir", filepath.Join(os.TempDir(), "cuzk-"+string(keys)),
		// A card would finish a 2 KiB job before a test could interrupt it.
		"--device", "cpu",
	)
	process.ExtraFiles = []*os.File{d.socket}
	process.Stderr = d.t.Output()
	require.NoError(d.t, process.Start())
	d.process = process
	d.monitor = Dial(d.t, d.Address)
}

// Stop sends SIGTERM, and waits until the daemon has finished its jobs and exited with status 0.
func (d *Daemon) Stop() {
	require.NoError(d.t, d.end(syscall.SIGTERM))
}

// Kill sends SIGKILL, and waits until the daemon is gone.
func (d *Daemon) Kill() {
	require.EqualError(d.t, d.end(syscall.SIGKILL), "signal: killed")
}

func (d *Daemon) end(signal syscall.Signal) error {
	process := d.process
	d.process = nil
	require.NoError(d.t, process.Process.Signal(signal))
	return process.Wait()
}
