package lotusminer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	commcid "github.com/filecoin-project/go-fil-commcid"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/proof"
	"github.com/filecoin-project/go-statestore"
	"github.com/filecoin-project/lotus/node/impl"
	"github.com/filecoin-project/lotus/storage/sealer"
	"github.com/filecoin-project/lotus/storage/sealer/sealtasks"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/ipfs/go-cid"
	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
	"github.com/stretchr/testify/require"

	"cuzk/tests/chain/daemon"
)

const proveTimeout = 30 * time.Minute

// Adapter turns each of the miner's four SNARKs into one Prove call, with the fields that Curio would set. It neither
// retries nor verifies: a failed call is the miner's to make again.
type Adapter struct {
	// Storage is nil. The adapter's workers take no task that needs its other methods.
	storiface.Storage

	client          *daemon.Client
	waiting, failed atomic.Int32
}

// ProveThrough gives the miner workers in its own process, whose SNARKs come from the daemon at an address.
func (m *Miner) ProveThrough(address string) *Adapter {
	adapter := &Adapter{client: daemon.Dial(m.t, address)}
	executor := func(*sealer.LocalWorker) (storiface.Storage, error) { return adapter, nil }
	inside := m.api.BaseAPI.(*impl.StorageMinerAPI)
	// The miner has a scheduler for each of these, and a worker can join only one.
	for _, tasks := range [][]sealtasks.TaskType{
		{sealtasks.TTCommit2, sealtasks.TTProveReplicaUpdate2},
		{sealtasks.TTGenerateWindowPoSt},
		{sealtasks.TTGenerateWinningPoSt},
	} {
		settings := sealer.WorkerConfig{TaskTypes: tasks, IgnoreResourceFiltering: true}
		calls := statestore.New(dssync.MutexWrap(datastore.NewMapDatastore()))
		worker := sealer.NewLocalWorkerWithExecutor(executor, settings, os.LookupEnv,
			inside.RemoteStore, inside.LocalStore, inside.SectorIndex, inside.StorageMgr, calls)
		require.NoError(m.t, inside.StorageMgr.AddWorker(m.t.Context(), worker))
	}
	return adapter
}

// Waiting is the number of calls that have had no answer yet.
func (a *Adapter) Waiting() int { return int(a.waiting.Load()) }

// Failed is the number of calls that have ended with no proof.
func (a *Adapter) Failed() int { return int(a.failed.Load()) }

func (a *Adapter) prove(ctx context.Context, request daemon.Request) ([]byte, error) {
	a.waiting.Add(1)
	defer a.waiting.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, proveTimeout)
	defer cancel()
	request.SectorSize = sectorSize
	snark, err := a.client.Prove(ctx, request)
	if err != nil {
		a.failed.Add(1)
	}
	return snark, err
}

// SealCommit2 makes a PoRep.
func (a *Adapter) SealCommit2(
	ctx context.Context, sector storiface.SectorRef, phase1 storiface.Commit1Out,
) (storiface.Proof, error) {
	wrapped, err := json.Marshal(map[string]any{
		"SectorNum": sector.ID.Number, "SectorSize": sectorSize, "Phase1Out": phase1,
	})
	if err != nil {
		return nil, err
	}
	return a.prove(ctx, daemon.Request{
		ID:              fmt.Sprintf("porep-%d-%d", sector.ID.Miner, sector.ID.Number),
		Kind:            daemon.PoRep,
		Priority:        "NORMAL",
		RegisteredProof: int64(sector.ProofType),
		MinerID:         uint64(sector.ID.Miner),
		SectorNumber:    uint64(sector.ID.Number),
		VanillaProof:    wrapped,
	})
}

// ProveReplicaUpdate2 makes a SnapDeals proof.
func (a *Adapter) ProveReplicaUpdate2(
	ctx context.Context, sector storiface.SectorRef, oldReplica, newReplica, newData cid.Cid,
	partitions storiface.ReplicaVanillaProofs,
) (storiface.ReplicaUpdateProof, error) {
	proofType, badType := sector.ProofType.RegisteredUpdateProof()
	commROld, badOld := commcid.CIDToReplicaCommitmentV1(oldReplica)
	commRNew, badNew := commcid.CIDToReplicaCommitmentV1(newReplica)
	commDNew, badData := commcid.CIDToDataCommitmentV1(newData)
	if err := errors.Join(badType, badOld, badNew, badData); err != nil {
		return nil, err
	}
	return a.prove(ctx, daemon.Request{
		ID:              fmt.Sprintf("snap-%d-%d", sector.ID.Miner, sector.ID.Number),
		Kind:            daemon.Snap,
		Priority:        "NORMAL",
		RegisteredProof: int64(proofType),
		MinerID:         uint64(sector.ID.Miner),
		SectorNumber:    uint64(sector.ID.Number),
		VanillaProofs:   partitions,
		CommROld:        commROld,
		CommRNew:        commRNew,
		CommDNew:        commDNew,
	})
}

// GenerateWindowPoStWithVanilla proves one partition. Its index is left out, as today's proof types do not use it.
func (a *Adapter) GenerateWindowPoStWithVanilla(
	ctx context.Context, proofType abi.RegisteredPoStProof, miner abi.ActorID, randomness abi.PoStRandomness,
	sectors [][]byte, _ int,
) (proof.PoStProof, error) {
	snark, err := a.prove(ctx, daemon.Request{
		ID:              fmt.Sprintf("wdpost-%d-0-%d", miner, randomness[:8]),
		Kind:            daemon.WindowPoSt,
		Priority:        "HIGH",
		RegisteredProof: int64(proofType),
		MinerID:         uint64(miner),
		VanillaProofs:   sectors,
		Randomness:      randomness,
	})
	return proof.PoStProof{PoStProof: proofType, ProofBytes: snark}, err
}

// GenerateWinningPoStWithVanilla makes a block's proof.
func (a *Adapter) GenerateWinningPoStWithVanilla(
	ctx context.Context, proofType abi.RegisteredPoStProof, miner abi.ActorID, randomness abi.PoStRandomness,
	sectors [][]byte,
) ([]proof.PoStProof, error) {
	snark, err := a.prove(ctx, daemon.Request{
		ID:              fmt.Sprintf("winpost-%d-%x", miner, randomness[:8]),
		Kind:            daemon.WinningPoSt,
		Priority:        "CRITICAL",
		RegisteredProof: int64(proofType),
		MinerID:         uint64(miner),
		VanillaProofs:   sectors,
		Randomness:      randomness,
	})
	return []proof.PoStProof{{PoStProof: proofType, ProofBytes: snark}}, err
}
