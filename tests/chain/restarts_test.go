package chain

import (
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/dline"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/daemon"
	"cuzk/tests/chain/devnet"
	"cuzk/tests/chain/lotusminer"
)

// sealingEpochs is ample for a sector to get from its pledge to its PoRep, which takes about 25.
const sealingEpochs = 100

// occupy returns once the daemon has both a new sector's PoRep and a deadline's WindowPoSt under way.
func occupy(t *testing.T, cuzk *daemon.Daemon, miner *lotusminer.Miner) (abi.SectorNumber, *dline.Info) {
	deadline := miner.DeadlineOf(first)
	miner.Chain.SkipTo(deadline.Challenge - sealingEpochs)
	sector := miner.BeginSealing()
	miner.Chain.SkipTo(deadline.Challenge)
	awaitJob(t, cuzk, daemon.PoRep)
	// The miner begins a WindowPoSt one block after its challenge.
	miner.Chain.Mine()
	awaitJob(t, cuzk, daemon.WindowPoSt)
	require.Equal(t, 1, cuzk.Jobs(daemon.PoRep))
	return sector, deadline
}

func awaitJob(t *testing.T, cuzk *daemon.Daemon, kind daemon.Kind) {
	devnet.Await(t, "a job of "+string(kind), func() bool {
		require.Zero(t, cuzk.Proofs(kind), "the job has ended before it could be interrupted")
		return cuzk.Jobs(kind) == 1
	})
}

func TestRestartFailsNoCall(t *testing.T) {
	cuzk, miner, calls := start(t, daemon.ChainKeys)
	sector, deadline := occupy(t, cuzk, miner)

	// No other daemon runs yet, so the one that is stopping has to make both proofs.
	cuzk.Stop()
	require.NoError(t, miner.FinishSealing(sector))
	passValidly(t, miner, deadline)

	// The new sector's first WindowPoSt finds only the socket, and waits there for the next daemon.
	next := miner.DeadlineOf(sector)
	miner.Chain.SkipTo(next.Open)
	devnet.Await(t, "a call on the socket", func() bool { return calls.Waiting() == 1 })
	cuzk.Start(daemon.ChainKeys)
	passValidly(t, miner, next)

	require.Equal(t, []abi.SectorNumber{first, second, sector}, miner.Active())
	require.Zero(t, calls.Failed())
	require.Zero(t, cuzk.Proofs(daemon.PoRep))
	require.Equal(t, 1, cuzk.Proofs(daemon.WindowPoSt))
}

func TestKillCostsEachCallOneAttempt(t *testing.T) {
	cuzk, miner, calls := start(t, daemon.ChainKeys)
	sector, deadline := occupy(t, cuzk, miner)

	cuzk.Kill()
	cuzk.Start(daemon.ChainKeys)

	passValidly(t, miner, deadline)
	require.NoError(t, miner.FinishSealing(sector))
	passValidly(t, miner, miner.DeadlineOf(sector))

	require.Equal(t, []abi.SectorNumber{first, second, sector}, miner.Active())
	require.Equal(t, 2, calls.Failed())
	require.Equal(t, 1, cuzk.Proofs(daemon.PoRep))
	require.Equal(t, 2, cuzk.Proofs(daemon.WindowPoSt))
}
