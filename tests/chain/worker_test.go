package chain

// In these, the miner is as its operator would run it: its own proving is off, and `cuzk-daemon lotus-worker` has joined.

import (
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/itests/kit"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/daemon"
	"cuzk/tests/chain/lotusminer"
)

func startWithWorker(t *testing.T, options ...kit.NodeOpt) (*daemon.Daemon, *lotusminer.Miner, *lotusminer.Worker) {
	cuzk := daemon.New(t, daemon.ChainKeys)
	miner := lotusminer.Start(t, options...)
	return cuzk, miner, miner.StartWorker(cuzk.Address)
}

func TestWorkerMakesAllFourKinds(t *testing.T) {
	cuzk, miner, _ := startWithWorker(t)

	require.NoError(t, miner.Chain.MineWithWinningPoSt())
	require.Equal(t, 1, cuzk.Proofs(daemon.WinningPoSt))

	sector := sealActiveSector(t, miner)
	require.Equal(t, 1, cuzk.Proofs(daemon.PoRep))
	require.Positive(t, cuzk.Proofs(daemon.WindowPoSt))
	sealed := miner.Sector(sector).SealedCID

	require.NoError(t, miner.Update(sector))
	require.Equal(t, 1, cuzk.Proofs(daemon.Snap))
	require.Equal(t, &sealed, miner.Sector(sector).SectorKeyCID)

	// The next WindowPoSt is of the new replica, which is in other files.
	passValidly(t, miner, miner.DeadlineOf(sector))
	require.Equal(t, []abi.SectorNumber{first, second, sector}, miner.Active())
}

func TestWorkerSkipsADeletedSector(t *testing.T) {
	cuzk, miner, _ := startWithWorker(t, lotusminer.WithoutPreChecks())
	miner.Lose(first)

	passValidly(t, miner, miner.DeadlineOf(first))

	require.Equal(t, []abi.SectorNumber{first}, miner.Faulty())
	require.Equal(t, []abi.SectorNumber{second}, miner.Active())
	require.Equal(t, 1, cuzk.Proofs(daemon.WindowPoSt))
}

func TestWorkerReturnsACommitThroughItsOwnAndTheDaemonsRestarts(t *testing.T) {
	cuzk, miner, worker := startWithWorker(t)
	sector := miner.BeginSealing()
	awaitJob(t, cuzk, daemon.PoRep)

	worker.Kill()
	worker.Start()
	require.Equal(t, 1, cuzk.Jobs(daemon.PoRep))
	cuzk.Kill()
	worker.Stop()
	// This daemon has no job until a worker finds the call on its disk.
	cuzk.Start(daemon.ChainKeys)
	require.Zero(t, cuzk.Jobs(daemon.PoRep))
	worker.Start()
	awaitJob(t, cuzk, daemon.PoRep)
	// And the next has none until that worker sends the call again.
	cuzk.Kill()
	cuzk.Start(daemon.ChainKeys)

	require.NoError(t, miner.FinishSealing(sector))
	require.Contains(t, miner.History(sector), "SectorCommitted")
	require.NotContains(t, miner.History(sector), "Failed")
	require.Equal(t, 1, cuzk.Proofs(daemon.PoRep))
	passValidly(t, miner, miner.DeadlineOf(sector))
	require.Contains(t, miner.Active(), sector)
}
