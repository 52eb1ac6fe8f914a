package chain

// These take the steps of accepted_test.go with other keys in cuzk alone. They show that the chain does verify, and
// that what it verifies comes from cuzk.

import (
	"testing"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/itests/kit"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/daemon"
	"cuzk/tests/chain/lotusminer"
)

// A chain with no power left stops, so a miner that is to lose a dispute has a second partition.
var withASparePartition = kit.PresealSectors(4)

func TestOtherKeysLoseADispute(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.OtherKeys, lotusminer.Trusting(), withASparePartition)
	deadline := miner.DeadlineOf(first)
	miner.Pass(deadline)
	require.Empty(t, miner.Faulty())

	require.NoError(t, miner.Dispute(deadline))

	require.Equal(t, []abi.SectorNumber{first, second}, miner.Faulty())
	require.Positive(t, cuzk.Proofs(daemon.WindowPoSt))
}

func TestOtherKeysLoseTheSectorThatCanBeRead(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.OtherKeys, lotusminer.Trusting(), withASparePartition)
	deadline := miner.DeadlineOf(first)
	miner.Lose(first)
	miner.Pass(deadline)
	require.Equal(t, []abi.SectorNumber{first}, miner.Faulty())

	require.NoError(t, miner.Dispute(deadline))

	require.Equal(t, []abi.SectorNumber{first, second}, miner.Faulty())
	require.Positive(t, cuzk.Proofs(daemon.WindowPoSt))
}

func TestOtherKeysLoseABlock(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.OtherKeys)
	head := miner.Chain.Head()

	require.ErrorContains(t, miner.Chain.MineWithWinningPoSt(), "winning post was invalid")

	require.Equal(t, head.Key(), miner.Chain.Head().Key())
	require.Equal(t, 1, cuzk.Proofs(daemon.WinningPoSt))
}

func TestOtherKeysSealNoSector(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.OtherKeys, lotusminer.Trusting())
	sector := miner.BeginSealing()

	require.ErrorContains(t, miner.FinishSealing(sector), "no valid proofs")

	require.Nil(t, miner.Sector(sector))
	require.Equal(t, 1, cuzk.Proofs(daemon.PoRep))
}

func TestOtherKeysUpdateNoSector(t *testing.T) {
	cuzk, miner, _ := start(t, daemon.ChainKeys)
	sector := sealActiveSector(t, miner)
	sealed := miner.Sector(sector).SealedCID
	cuzk.Stop()
	cuzk.Start(daemon.OtherKeys)

	require.ErrorContains(t, miner.Update(sector), "no valid updates")

	require.Equal(t, sealed, miner.Sector(sector).SealedCID)
	require.Equal(t, 1, cuzk.Proofs(daemon.Snap))
}
