package stack

import (
	"context"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Metrics scrapes the program.
func (p *Program) Metrics(ctx context.Context) (Metrics, error) {
	text, err := Get(ctx, p.MetricsURL+"/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(strings.NewReader(text))
}

// Sum adds up the series that have all the labels, given as "name=value". A histogram counts its samples.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		matched := 0
		for _, label := range series.GetLabel() {
			if slices.Contains(labels, label.GetName()+"="+label.GetValue()) {
				matched++
			}
		}
		if matched == len(labels) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + series.GetUntyped().GetValue() +
				float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}
