package devnet

import (
	"errors"
	"slices"

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-bitfield"
	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/go-state-types/builtin"
	actor "github.com/filecoin-project/go-state-types/builtin/v18/miner"
	"github.com/filecoin-project/go-state-types/dline"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/chain/actors"
	"github.com/filecoin-project/lotus/chain/actors/builtin/miner"
	"github.com/filecoin-project/lotus/chain/types"
	"github.com/filecoin-project/lotus/storage/wdpost"
	"github.com/stretchr/testify/require"
)

// Provider is a miner actor: what the chain knows of a storage provider, whatever software runs it.
type Provider struct {
	chain   *Chain
	address address.Address
}

// Follow returns the provider with an address. From now on the chain slows down for its WindowPoSts.
func (c *Chain) Follow(address address.Address) *Provider {
	provider := &Provider{c, address}
	c.providers = append(c.providers, provider)
	return provider
}

// Sector is the chain's record of a sector, or nil if it has accepted no PoRep for it.
func (p *Provider) Sector(number abi.SectorNumber) *miner.SectorOnChainInfo {
	t := p.chain.t
	return must(p.chain.Node.StateSectorGetInfo(t.Context(), p.address, number, types.EmptyTSK))(t)
}

// Active lists the sectors that have power: they have been in a WindowPoSt, and are not faulty.
func (p *Provider) Active() []abi.SectorNumber {
	t := p.chain.t
	var numbers []abi.SectorNumber
	for _, sector := range must(p.chain.Node.StateMinerActiveSectors(t.Context(), p.address, types.EmptyTSK))(t) {
		numbers = append(numbers, sector.SectorNumber)
	}
	return numbers
}

// Faulty lists the sectors that were skipped in a WindowPoSt, had none, or lost a dispute.
func (p *Provider) Faulty() []abi.SectorNumber {
	t := p.chain.t
	var numbers []abi.SectorNumber
	for _, number := range p.members(must(p.chain.Node.StateMinerFaults(t.Context(), p.address, types.EmptyTSK))(t)) {
		numbers = append(numbers, abi.SectorNumber(number))
	}
	return numbers
}

// DeadlineOf is a sector's deadline, if that is open, and otherwise its next one.
func (p *Provider) DeadlineOf(number abi.SectorNumber) *dline.Info {
	t := p.chain.t
	place := must(p.chain.Node.StateSectorPartition(t.Context(), p.address, number, types.EmptyTSK))(t)
	current := p.currentDeadline()
	return actor.NewDeadlineInfo(current.PeriodStart, place.Deadline, current.CurrentEpoch).NextNotElapsed()
}

// Pass takes the chain past a deadline, and fails the test unless the chain has accepted a WindowPoSt for it.
func (p *Provider) Pass(deadline *dline.Info) {
	p.chain.t.Helper()
	p.chain.SkipTo(deadline.Open)
	for p.awaitsPoSt(deadline.Index) {
		p.chain.Mine()
		require.Less(p.chain.t, p.chain.Head().Height(), deadline.Close, "the deadline has closed with no WindowPoSt")
	}
	p.chain.SkipTo(deadline.Close + 1)
}

// Dispute has another account dispute the WindowPoSt of a deadline that has closed, which makes the chain verify it.
// It returns nil if the dispute succeeds, and otherwise the actor's reason.
func (p *Provider) Dispute(deadline *dline.Info) error {
	t, node := p.chain.t, p.chain.Node
	params, unserializable := actors.SerializeParams(&actor.DisputeWindowedPoStParams{Deadline: deadline.Index})
	require.NoError(t, unserializable)
	message := &types.Message{
		From:   node.DefaultKey.Address,
		To:     p.address,
		Method: builtin.MethodsMiner.DisputeWindowedPoSt,
		Params: params,
		Value:  types.NewInt(0),
		// With a limit given, the node does not try the message first, so one that fails gets into a block too.
		GasLimit: 1e9,
	}
	sent := must(node.MpoolPushMessage(t.Context(), message, &api.MessageSendSpec{MaxFee: types.FromFil(10)}))(t).Cid()
	Await(t, "the dispute's receipt", func() bool {
		p.chain.Mine()
		return must(node.StateSearchMsg(t.Context(), types.EmptyTSK, sent, api.LookbackNoLimit, true))(t) != nil
	})
	outcome := must(node.StateReplay(t.Context(), types.EmptyTSK, sent))(t)
	if outcome.MsgRct.ExitCode.IsError() {
		return errors.New(outcome.Error)
	}
	return nil
}

// nextSubmission is the epoch from which the provider can send its next WindowPoSt, or limit if that is earlier.
// It is in the past while one is overdue.
func (p *Provider) nextSubmission(limit abi.ChainEpoch) abi.ChainEpoch {
	for deadline := p.currentDeadline(); deadline.Open < limit; deadline = wdpost.NextDeadline(deadline) {
		if p.awaitsPoSt(deadline.Index) {
			return min(limit, deadline.Open+wdpost.SubmitConfidence)
		}
	}
	return limit
}

// awaitsPoSt is whether a deadline has a partition that the chain has no WindowPoSt for in this period.
func (p *Provider) awaitsPoSt(index uint64) bool {
	t, node := p.chain.t, p.chain.Node
	partitions := must(node.StateMinerPartitions(t.Context(), p.address, index, types.EmptyTSK))(t)
	if len(partitions) == 0 {
		return false
	}
	deadlines := must(node.StateMinerDeadlines(t.Context(), p.address, types.EmptyTSK))(t)
	return len(p.members(deadlines[index].PostSubmissions)) < len(partitions)
}

// hasSentPoSt is whether a WindowPoSt is in the message pool or in the head, where the state does not show it yet.
func (p *Provider) hasSentPoSt() bool {
	t, node := p.chain.t, p.chain.Node
	var messages []*types.Message
	for _, pending := range must(node.MpoolPending(t.Context(), types.EmptyTSK))(t) {
		messages = append(messages, &pending.Message)
	}
	for _, included := range must(node.ChainGetMessagesInTipset(t.Context(), p.chain.Head().Key()))(t) {
		messages = append(messages, included.Message)
	}
	return slices.ContainsFunc(messages, func(message *types.Message) bool {
		return message.To == p.address && message.Method == builtin.MethodsMiner.SubmitWindowedPoSt
	})
}

func (p *Provider) currentDeadline() *dline.Info {
	t := p.chain.t
	recorded := must(p.chain.Node.StateMinerProvingDeadline(t.Context(), p.address, types.EmptyTSK))(t)
	// After a null round the actor's record can be a deadline behind, so go by the epoch.
	now, period := recorded.CurrentEpoch, recorded.WPoStProvingPeriod
	elapsed := ((now-recorded.PeriodStart)%period + period) % period
	return actor.NewDeadlineInfo(now-elapsed, uint64(elapsed/recorded.WPoStChallengeWindow), now)
}

func (p *Provider) members(set bitfield.BitField) []uint64 {
	return must(set.All(actor.AddressedSectorsMax))(p.chain.t)
}
