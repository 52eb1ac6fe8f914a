package chain

import (
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/daemon"
	"cuzk/tests/chain/lotusminer"
)

func TestWindowPoStSurvivesADispute(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.ChainKeys)

	passValidly(t, miner, miner.DeadlineOf(first))

	require.Equal(t, []abi.SectorNumber{first, second}, miner.Active())
	require.Equal(t, 1, cuzk.Proofs(daemon.WindowPoSt))
}

func TestWindowPoStProvesTheSectorThatCanBeRead(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.ChainKeys)
	deadline := miner.DeadlineOf(first)
	require.Equal(t, deadline, miner.DeadlineOf(second))
	miner.Lose(first)

	passValidly(t, miner, deadline)

	require.Equal(t, []abi.SectorNumber{first}, miner.Faulty())
	require.Equal(t, []abi.SectorNumber{second}, miner.Active())
	require.Equal(t, 1, cuzk.Proofs(daemon.WindowPoSt))
}

func TestBlockWithAWinningPoStIsAccepted(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.ChainKeys)
	parent := miner.Chain.Head()

	require.NoError(t, miner.Chain.MineWithWinningPoSt())

	head := miner.Chain.Head()
	require.Equal(t, parent.Key(), head.Parents())
	require.Len(t, head.Blocks()[0].WinPoStProof[0].ProofBytes, 192)
	require.Equal(t, 1, cuzk.Proofs(daemon.WinningPoSt))
}

func TestSyntheticSectorIsSealed(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.ChainKeys, lotusminer.Synthetic())

	sector := sealActiveSector(t, miner)

	require.Equal(t, abi.RegisteredSealProof_StackedDrg2KiBV1_1_Feat_SyntheticPoRep, miner.Sector(sector).SealProof)
	require.Equal(t, 1, cuzk.Proofs(daemon.PoRep))
}

func TestSectorIsSealedAndThenUpdated(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.ChainKeys)

	sector := sealActiveSector(t, miner)
	require.Equal(t, 1, cuzk.Proofs(daemon.PoRep))
	sealed := miner.Sector(sector).SealedCID

	require.NoError(t, miner.Update(sector))
	require.Equal(t, 1, cuzk.Proofs(daemon.Snap))
	updated := miner.Sector(sector)
	require.Equal(t, &sealed, updated.SectorKeyCID)
	require.NotEqual(t, sealed, updated.SealedCID)

	// The next WindowPoSt is of the new replica.
	proofsBefore := cuzk.Proofs(daemon.WindowPoSt)
	passValidly(t, miner, miner.DeadlineOf(sector))
	require.Equal(t, []abi.SectorNumber{first, second, sector}, miner.Active())
	require.Equal(t, proofsBefore+2, cuzk.Proofs(daemon.WindowPoSt), "one for each of the miner's two partitions")
}
