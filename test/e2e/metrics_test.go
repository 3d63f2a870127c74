//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"podcreds.io/podcreds/test/deploy"
	"podcreds.io/podcreds/test/stack"
)

// The chart's defaults.
const (
	agentMetricsPort   = 2715
	webhookMetricsPort = 2716
)

func metricsURL(host string, port int) string {
	return "http://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// scrape returns the metrics at a node's port, or the error's text.
func (c *cluster) scrape(host string, port int) string {
	text, err := stack.Get(c.t.Context(), metricsURL(host, port)+"/metrics")
	if err != nil {
		return err.Error()
	}
	return text
}

// metrics returns the series of all the pods that answer.
func (c *cluster) metrics(selector string, port int) stack.Metrics {
	all := stack.Metrics{}
	for _, pod := range c.pods(system, selector) {
		scraped, _ := (&stack.Program{MetricsURL: metricsURL(pod.Status.HostIP, port)}).Metrics(c.t.Context()) // callers poll
		for name, family := range scraped {
			family.Metric = append(family.Metric, all[name].GetMetric()...)
			all[name] = family
		}
	}
	return all
}

func TestDashboardAndAlertsUseRealMetrics(t *testing.T) {
	t.Parallel()
	c := shared(t)
	c.expectWorks("metrics", "node-1")
	names := deploy.QueriedMetrics(t)
	if len(names) == 0 {
		t.Fatal("the dashboard and the alerts name no metric")
	}
	c.await("every metric", func() (err error) {
		var all strings.Builder
		for _, node := range c.Nodes()[:2] {
			all.WriteString(c.scrape(node.Address, agentMetricsPort) + c.scrape(node.Address, webhookMetricsPort))
		}
		scrapes := all.String()
		for _, name := range names {
			if contains(scrapes, "\n"+name+"{") != nil && contains(scrapes, "\n"+name+" ") != nil {
				err = errors.Join(err, fmt.Errorf("no scrape has %s", name))
			}
		}
		return err
	})
	t.Logf("found all of %v", names)
}
