// Package lotusminer has a real lotus-miner seal, update and prove sectors, with none of its own SNARK provers.
package lotusminer

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/builtin"
	"github.com/filecoin-project/go-state-types/proof"
	"github.com/filecoin-project/lotus/chain/actors/builtin/miner"
	"github.com/filecoin-project/lotus/itests/kit"
	"github.com/filecoin-project/lotus/node"
	"github.com/filecoin-project/lotus/node/config"
	"github.com/filecoin-project/lotus/node/modules"
	pipeline "github.com/filecoin-project/lotus/storage/pipeline"
	"github.com/filecoin-project/lotus/storage/pipeline/piece"
	"github.com/filecoin-project/lotus/storage/sealer/ffiwrapper"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/filecoin-project/lotus/storage/wdpost"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/devnet"
)

const sectorSize = 2 << 10

func init() {
	// Lotus waits a minute before it tries a failed step again.
	pipeline.MinRetryTime = time.Second
}

// Miner is the lotus-miner that makes a chain's blocks, and its actor on that chain.
type Miner struct {
	*devnet.Provider
	Chain *devnet.Chain

	t   *testing.T
	api *kit.TestMiner
}

// Start starts a chain and its miner. The miner makes no SNARK until it has workers for them.
func Start(t *testing.T, options ...kit.NodeOpt) *Miner {
	settings := config.DefaultStorageMiner()
	settings.Storage.AllowCommit = false
	settings.Storage.AllowProveReplicaUpdate2 = false
	settings.Storage.ResourceFiltering = config.ResourceFilteringDisabled
	settings.Proving.DisableBuiltinWindowPoSt = true
	settings.Proving.DisableBuiltinWinningPoSt = true
	chain := devnet.Start(t, append(options, kit.ConstructorOpts(
		node.Override(new(config.SealerConfig), settings.Storage),
		node.Override(new(config.ProvingConfig), settings.Proving),
	))...)
	return &Miner{chain.Follow(chain.Producer.ActorAddr), chain, t, chain.Producer}
}

// Synthetic makes the miner seal with synthetic PoRep.
func Synthetic() kit.NodeOpt {
	return kit.MutateSealingConfig(func(sealing *config.SealingConfig) { sealing.UseSyntheticPoRep = true })
}

// WithoutPreChecks makes the miner ask for a WindowPoSt without first reading its sectors, so that the worker is the one
// to find a lost sector.
func WithoutPreChecks() kit.NodeOpt {
	settings := config.DefaultStorageMiner()
	settings.Proving.DisableWDPoStPreChecks = true
	scheduler := modules.WindowPostScheduler(settings.Fees, settings.Proving)
	return kit.ConstructorOpts(node.Override(new(*wdpost.WindowPoStScheduler), scheduler))
}

// Trusting makes the miner send its PoReps and WindowPoSts unchecked, so that an invalid one reaches the chain.
func Trusting() kit.NodeOpt {
	return kit.ConstructorOpts(node.Override(new(storiface.Verifier), trusting{ffiwrapper.ProofVerifier}))
}

type trusting struct{ storiface.Verifier }

func (trusting) VerifySeal(proof.SealVerifyInfo) (bool, error) { return true, nil }

func (trusting) VerifyWindowPoSt(context.Context, proof.WindowPoStVerifyInfo) (bool, error) {
	return true, nil
}

// BeginSealing takes a new sector with no data as far as its PoRep. The chain then stands still.
func (m *Miner) BeginSealing() abi.SectorNumber {
	sector, err := m.api.PledgeSector(m.t.Context())
	require.NoError(m.t, err)
	require.NoError(m.t, m.drive(sector.Number, pipeline.Committing))
	return sector.Number
}

// FinishSealing waits for a sector's PoRep, and puts it on the chain.
func (m *Miner) FinishSealing(sector abi.SectorNumber) error {
	return m.drive(sector, pipeline.Proving)
}

// History is the kinds of event that the miner has logged for a sector, in one text.
func (m *Miner) History(sector abi.SectorNumber) string {
	status, err := m.api.SectorsStatus(m.t.Context(), sector, false)
	require.NoError(m.t, err)
	var kinds []string
	for _, event := range status.Log {
		kinds = append(kinds, event.Kind)
	}
	return strings.Join(kinds, " ")
}

// Update fills an active sector that has no data with random bytes, and puts that SnapDeals update on the chain.
func (m *Miner) Update(sector abi.SectorNumber) error {
	ctx := m.t.Context()
	require.NoError(m.t, m.api.SectorMarkForUpgrade(ctx, sector, true))
	require.NoError(m.t, m.drive(sector, pipeline.Available))

	size := abi.PaddedPieceSize(sectorSize).Unpadded()
	data := make([]byte, size)
	rand.Read(data)
	commitment, err := m.api.ComputeDataCid(ctx, size, bytes.NewReader(data))
	require.NoError(m.t, err)
	start := m.Chain.Head().Height() + builtin.EpochsInDay
	placed, err := m.api.SectorAddPieceToAny(ctx, size, bytes.NewReader(data), piece.PieceDealInfo{
		DealSchedule:            piece.DealSchedule{StartEpoch: start, EndEpoch: start + builtin.EpochsInYear},
		PieceActivationManifest: &miner.PieceActivationManifest{CID: commitment.PieceCID, Size: commitment.Size},
	})
	require.NoError(m.t, err)
	require.Equal(m.t, sector, placed.Sector)
	return m.drive(sector, pipeline.UpdateActivating)
}

// Lose deletes the replica of a sector from genesis.
func (m *Miner) Lose(sector abi.SectorNumber) {
	id, err := address.IDFromAddress(m.api.ActorAddr)
	require.NoError(m.t, err)
	name := storiface.SectorName(abi.SectorID{Miner: abi.ActorID(id), Number: sector})
	require.NoError(m.t, os.Remove(filepath.Join(m.api.PresealDir, storiface.FTSealed.String(), name)))
}

// drive gives a sector what it waits for until it is in a state. It returns early if the node refuses a message or a
// step fails, unless that step is the PoRep, which the miner asks for again.
func (m *Miner) drive(sector abi.SectorNumber, goal pipeline.SectorState) (err error) {
	ctx := m.t.Context()
	devnet.Await(m.t, fmt.Sprintf("sector %d to be %s", sector, goal), func() bool {
		status, unknown := m.api.SectorsStatus(ctx, sector, false)
		require.NoError(m.t, unknown)
		switch state := pipeline.SectorState(status.State); state {
		case goal:
			return true
		case pipeline.SubmitPreCommitBatch:
			_, err = m.api.SectorPreCommitFlush(ctx)
		case pipeline.SubmitCommitAggregate:
			_, err = m.api.SectorCommitFlush(ctx)
		case pipeline.PreCommitBatchWait, pipeline.WaitSeed, pipeline.CommitAggregateWait, pipeline.ReplicaUpdateWait:
			m.Chain.Mine()
		case pipeline.ComputeProofFailed:
		default:
			if strings.HasSuffix(string(state), "Failed") {
				err = fmt.Errorf("sector %d is %s: %s", sector, state, status.LastErr)
			}
		}
		if refusal := m.Chain.Refusal(); refusal != nil {
			err = refusal
		}
		return err != nil
	})
	return err
}
