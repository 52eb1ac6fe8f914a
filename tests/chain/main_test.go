// Package chain tests that a real chain accepts what a real miner has proved through cuzk-daemon.
package chain

import (
	"log"
	"os"
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/dline"
	"github.com/filecoin-project/lotus/itests/kit"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/daemon"
	"cuzk/tests/chain/lotusminer"
)

// The two sectors that the miner has from genesis. They share a partition.
const first, second abi.SectorNumber = 0, 1

func TestMain(m *testing.M) {
	if os.Getenv("CUZK_KEYS") == "" {
		log.Fatal("use tests/chain/run, which makes the keys and keeps the tests off the network")
	}
	m.Run()
}

// start gives a test its own daemon, chain and miner.
func start(
	t *testing.T, keys daemon.Keys, options ...kit.NodeOpt,
) (*daemon.Daemon, *lotusminer.Miner, *lotusminer.Adapter) {
	cuzk := daemon.New(t, keys)
	miner := lotusminer.Start(t, options...)
	return cuzk, miner, miner.ProveThrough(cuzk.Address)
}

// passValidly takes the chain past a deadline. The chain takes a WindowPoSt on trust, so only a dispute that fails
// shows it to be valid.
func passValidly(t *testing.T, miner *lotusminer.Miner, deadline *dline.Info) {
	t.Helper()
	miner.Pass(deadline)
	require.ErrorContains(t, miner.Dispute(deadline), "failed to dispute valid post")
}

// sealActiveSector seals a sector, and takes it through the first WindowPoSt, which gives it power.
func sealActiveSector(t *testing.T, miner *lotusminer.Miner) abi.SectorNumber {
	t.Helper()
	sector := miner.BeginSealing()
	require.NoError(t, miner.FinishSealing(sector))
	require.NotContains(t, miner.Active(), sector)
	passValidly(t, miner, miner.DeadlineOf(sector))
	require.Contains(t, miner.Active(), sector)
	return sector
}
