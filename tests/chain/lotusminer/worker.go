package lotusminer

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/filecoin-project/lotus/api"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/devnet"
)

// Worker is one `cuzk-daemon lotus-worker` after another, with one state directory.
type Worker struct {
	miner            *Miner
	daemon, stateDir string
	process          *exec.Cmd
}

// StartWorker starts a worker for the miner, whose SNARKs come from the daemon at an address. It ends with the test.
func (m *Miner) StartWorker(daemon string) *Worker {
	w := &Worker{miner: m, daemon: daemon, stateDir: m.t.TempDir()}
	m.t.Cleanup(func() {
		if w.process != nil {
			w.Kill()
		}
	})
	w.Start()
	return w
}

// Start starts the next worker, once the last has ended, and waits until it has joined the miner's three schedulers.
func (w *Worker) Start() {
	t, miner := w.miner.t, w.miner.api
	require.Nil(t, w.process, "a worker is running")
	token, err := miner.AuthNew(t.Context(), api.AllPermissions)
	require.NoError(t, err)
	before, err := miner.WorkerStats(t.Context())
	require.NoError(t, err)

	process := exec.Command(filepath.Join(os.Getenv("CUZK_BIN"), "cuzk-daemon"),
		"lotus-worker", "-a", w.daemon, "-l", "127.0.0.1:0", "--state-dir", w.stateDir)
	process.Env = []string{fmt.Sprintf("MINER_API_INFO=%s:%s/http", token, miner.ListenAddr)}
	process.Stderr = t.Output()
	require.NoError(t, process.Start())
	w.process = process

	devnet.Await(t, "the worker to join", func() bool {
		joined, err := miner.WorkerStats(t.Context())
		require.NoError(t, err)
		for session := range before {
			delete(joined, session)
		}
		return len(joined) == 3
	})
}

// Stop sends SIGTERM, and waits until the worker has exited with status 0.
func (w *Worker) Stop() {
	require.NoError(w.miner.t, w.end(syscall.SIGTERM))
}

// Kill sends SIGKILL, and waits until the worker is gone.
func (w *Worker) Kill() {
	require.EqualError(w.miner.t, w.end(syscall.SIGKILL), "signal: killed")
}

func (w *Worker) end(signal syscall.Signal) error {
	process := w.process
	w.process = nil
	require.NoError(w.miner.t, process.Process.Signal(signal))
	return process.Wait()
}
