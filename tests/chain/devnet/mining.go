package devnet

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/filecoin-project/go-state-types/abi"
	"github.com/filecoin-project/lotus/build"
	"github.com/filecoin-project/lotus/chain/types"
	"github.com/filecoin-project/lotus/miner"
	"github.com/stretchr/testify/require"
)

const (
	// epochTime is mainnet's. The chain slows to it while a WindowPoSt is due.
	epochTime = 30 * time.Second
	// longestSkip keeps a run of null rounds within the 900 epochs that an election looks back.
	longestSkip = 800
	// A miner with all the power loses one election in 150, so one that loses this many in a row cannot win.
	mostElections = 20

	patience     = 15 * time.Minute
	pollInterval = 20 * time.Millisecond
)

// Await polls until a condition holds, and fails the test if it never does. It mines nothing itself.
func Await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.True(t, holdsWithin(patience, holds), "gave up waiting for %s", what)
}

func holdsWithin(limit time.Duration, holds func() bool) bool {
	for start := time.Now(); !holds(); time.Sleep(pollInterval) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}

// Head is the latest tipset.
func (c *Chain) Head() *types.TipSet {
	return must(c.Node.ChainHead(c.t.Context()))(c.t)
}

// Mine adds a block.
func (c *Chain) Mine() {
	c.t.Helper()
	c.awaitPoSts()
	require.NoError(c.t, c.produce(0))
}

// SkipTo takes the chain to an epoch, mostly by null rounds. It gives every WindowPoSt on the way its blocks.
func (c *Chain) SkipTo(epoch abi.ChainEpoch) {
	c.t.Helper()
	for height := c.Head().Height(); height < epoch; height = c.Head().Height() {
		stop := min(epoch, height+longestSkip)
		for _, provider := range c.providers {
			stop = min(stop, provider.nextSubmission(stop))
		}
		// A tipset shows the state after its parent, so it takes a second block to show what the null rounds did.
		if nullRounds := stop - height - 2; nullRounds > 0 {
			require.NoError(c.t, c.produce(nullRounds))
		}
		c.Mine()
	}
}

// MineWithWinningPoSt has the producer make a block with a real WinningPoSt, and returns the node's reason if it
// refuses the block. All other blocks have the kit's placeholder, since a proving period is 2,880 epochs.
func (c *Chain) MineWithWinningPoSt() error {
	build.InsecurePoStValidation = false
	defer func() { build.InsecurePoStValidation = true }()
	return c.produce(0)
}

// awaitPoSts lets up to one real epoch pass while a WindowPoSt is due and has not been sent.
func (c *Chain) awaitPoSts() {
	height := c.Head().Height()
	isLate := func(provider *Provider) bool {
		return provider.nextSubmission(height+1) <= height && !provider.hasSentPoSt()
	}
	holdsWithin(epochTime, func() bool { return !slices.ContainsFunc(c.providers, isLate) })
}

// produce holds elections until the producer wins one, and returns the node's verdict on its block.
func (c *Chain) produce(nullRounds abi.ChainEpoch) error {
	type election struct {
		won    bool
		height abi.ChainEpoch
		err    error
	}
	results := make(chan election, 1)
	report := func(won bool, height abi.ChainEpoch, err error) { results <- election{won, height, err} }
	for range mostElections {
		if err := c.Producer.MineOne(c.t.Context(), miner.MineReq{InjectNulls: nullRounds, Done: report}); err != nil {
			return err
		}
		switch result := <-results; {
		case result.err != nil:
			return result.err
		case result.won:
			return c.verdictAt(result.height)
		}
		// The producer remembers the null rounds so far.
		nullRounds = 0
	}
	return errors.New("the producer wins no election")
}

func (c *Chain) verdictAt(height abi.ChainEpoch) error {
	for timeout := time.After(patience); ; {
		select {
		case verdict := <-c.verdicts.blocks:
			if verdict.height == height {
				return verdict.err
			}
		case <-timeout:
			return fmt.Errorf("the producer never submitted its block at %d", height)
		}
	}
}
