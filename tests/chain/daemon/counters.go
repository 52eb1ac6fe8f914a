package daemon

import (
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
)

// metricLabels gives each kind's proof_kind in the metrics. GetStatus has the same names with hyphens.
var metricLabels = map[Kind]string{
	PoRep:       "porep_c2",
	Snap:        "snap_update",
	WindowPoSt:  "window_post",
	WinningPoSt: "winning_post",
}

// Proofs is how many proofs of a kind the running daemon has made, by its own metrics.
func (d *Daemon) Proofs(kind Kind) int {
	var reply struct{ PrometheusText string }
	require.NoError(d.t, d.monitor.call(d.t.Context(), "GetMetrics", struct{}{}, &reply))
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(reply.PrometheusText))
	require.NoError(d.t, err)
	for _, metric := range families["cuzk_proofs_completed"].GetMetric() {
		if metric.GetLabel()[0].GetValue() == metricLabels[kind] {
			return int(metric.GetCounter().GetValue())
		}
	}
	require.FailNow(d.t, "the daemon has no counter for "+string(kind))
	return 0
}

// Jobs is how many jobs of a kind the running daemon has accepted and not yet finished.
func (d *Daemon) Jobs(kind Kind) int {
	var reply struct {
		Queues []struct {
			ProofKind           string
			Pending, InProgress int
		}
	}
	require.NoError(d.t, d.monitor.call(d.t.Context(), "GetStatus", struct{}{}, &reply))
	for _, queue := range reply.Queues {
		if queue.ProofKind == strings.ReplaceAll(metricLabels[kind], "_", "-") {
			return queue.Pending + queue.InProgress
		}
	}
	require.FailNow(d.t, "the daemon has no queue for "+string(kind))
	return 0
}
