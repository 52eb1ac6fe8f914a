// Package devnet runs a Filecoin chain in the test's process: a Lotus node with the real actors and verifiers, and a
// lotus-miner that makes its blocks. It knows nothing of cuzk.
//
// The chain moves only when the test mines, so it takes no CPU from a proof, and a slow proof misses no deadline.
package devnet

import (
	"testing"

	"github.com/filecoin-project/go-state-types/network"
	"github.com/filecoin-project/lotus/api/v1api"
	"github.com/filecoin-project/lotus/itests/kit"
	"github.com/filecoin-project/lotus/node"
	"github.com/filecoin-project/lotus/node/config"
	"github.com/filecoin-project/lotus/node/modules"
	"github.com/filecoin-project/lotus/node/modules/dtypes"
	"github.com/stretchr/testify/require"
)

// Chain is a chain of 2 KiB sectors. It verifies with the keys in FIL_PROOFS_PARAMETER_CACHE.
type Chain struct {
	// Node is the one full node.
	Node *kit.TestFullNode
	// Producer makes every block. It has sectors 0 and 1 from genesis, in one partition, and has to prove them.
	Producer *kit.TestMiner

	t         *testing.T
	verdicts  *verdicts
	providers []*Provider
}

// Start starts a chain that ends with the test. The options are for the producer.
func Start(t *testing.T, options ...kit.NodeOpt) *Chain {
	kit.QuietAllLogsExcept()
	t.Setenv("LOTUS_DISABLE_F3_SUBSYSTEM", "1")
	c := &Chain{Node: new(kit.TestFullNode), Producer: new(kit.TestMiner), t: t, verdicts: newVerdicts()}

	nodeOptions := []kit.NodeOpt{
		kit.DisableLibp2p(),
		kit.SplitstoreDisable(),
		// Lotus would look up mainnet's peers and drand's relays in DNS. The kit's beacon is a local one.
		kit.ConstructorOpts(
			node.Override(new(dtypes.BootstrapPeers), dtypes.BootstrapPeers{}),
			node.Override(new(dtypes.DrandBootstrap), dtypes.DrandBootstrap{}),
		),
		kit.WithCfgOpt(withoutIndexes),
	}
	producerOptions := []kit.NodeOpt{
		kit.DisableLibp2p(),
		kit.WithAllSubsystems(),
		kit.ThroughRPC(),
		kit.PresealSectors(2),
		kit.ConstructorOpts(
			// This step would download Filecoin's keys over the development keys.
			node.Unset(node.GetParamsKey),
			node.Override(new(v1api.FullNode), func(raw v1api.RawFullNodeAPI) v1api.FullNode {
				return &observedNode{modules.MakeUuidWrapper(raw), c.verdicts}
			}),
		),
	}
	kit.NewEnsemble(t, kit.RealProofs(), kit.GenesisNetworkVersion(network.Version28)).
		FullNode(c.Node, nodeOptions...).
		Miner(c.Producer, c.Node, append(producerOptions, options...)...).
		Start()
	return c
}

// withoutIndexes saves the node the work that only explorers and Ethereum's clients need.
func withoutIndexes(settings *config.FullNode) error {
	settings.ChainIndexer.EnableIndexer = false
	settings.Events.EnableActorEventsAPI = false
	settings.Fevm.EnableEthRPC = false
	return nil
}

// must returns a function that gives a call's value, or fails the test with the call's error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
