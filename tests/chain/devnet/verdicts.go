package devnet

import (
	"context"
	"sync/atomic"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/api/v1api"
	"github.com/filecoin-project/lotus/chain/types"
)

// verdicts holds the node's answers to the producer's blocks and messages, which lotus-miner itself only logs.
type verdicts struct {
	blocks  chan blockVerdict
	refusal atomic.Pointer[error]
}

type blockVerdict struct {
	height abi.ChainEpoch
	err    error
}

func newVerdicts() *verdicts {
	// The kit mines two blocks as it starts, whose verdicts nobody waits for.
	return &verdicts{blocks: make(chan blockVerdict, 2)}
}

func (v *verdicts) noteMessage(err error) {
	if err != nil {
		v.refusal.CompareAndSwap(nil, &err)
	}
}

// Refusal is the node's reason for the first message of the producer's that it has refused, or nil. The node runs each
// message on the real actors to estimate its gas, so one with an invalid proof gets no further.
func (c *Chain) Refusal() error {
	if err := c.verdicts.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

// observedNode is the node as the producer sees it. It changes no call and no answer.
type observedNode struct {
	v1api.FullNode
	verdicts *verdicts
}

func (n *observedNode) SyncSubmitBlock(ctx context.Context, block *types.BlockMsg) error {
	err := n.FullNode.SyncSubmitBlock(ctx, block)
	n.verdicts.blocks <- blockVerdict{block.Header.Height, err}
	return err
}

func (n *observedNode) GasEstimateMessageGas(
	ctx context.Context, message *types.Message, spec *api.MessageSendSpec, tipset types.TipSetKey,
) (*types.Message, error) {
	estimated, err := n.FullNode.GasEstimateMessageGas(ctx, message, spec, tipset)
	n.verdicts.noteMessage(err)
	return estimated, err
}

func (n *observedNode) MpoolPushMessage(
	ctx context.Context, message *types.Message, spec *api.MessageSendSpec,
) (*types.SignedMessage, error) {
	signed, err := n.FullNode.MpoolPushMessage(ctx, message, spec)
	n.verdicts.noteMessage(err)
	return signed, err
}
