package main

import (
	"strings"
	"testing"
)

func TestTheReportNamesNobody(t *testing.T) {
	r := &run{options: options{cluster: "shop-prod"}}
	for detail, want := range map[string]string{
		"User: arn:aws:sts::111122223333:assumed-role/admin/jo@example.com is not authorized": "User: <arn> is not authorized",
		"No OpenIDConnect provider found in 111122223333 for https://oidc.example/id/AB":      "No OpenIDConnect provider found in <account> for <address>",
		"lookup 0123456789ABCDEF0123456789ABCDEF.gr7.eu-west-1.eks.amazonaws.com: no host":    "lookup <address> no host",
		"No cluster found for name: shop-prod.\nTry again":                                    "No cluster found for name: <cluster>. Try again",
		"accepts pods.eks.amazonaws.com":                                                      "accepts pods.eks.amazonaws.com",
	} {
		r.results = []result{{failed, "Step", detail}}
		if got := r.report(); !strings.HasSuffix(got, " "+want+"\n") {
			t.Errorf("the report is %q, want it to end in %q", got, want)
		}
	}
}

func TestOnlyYesIsConsent(t *testing.T) {
	for answer, want := range map[string]bool{"yes\n": true, "YES \r\n": true, "yes": true, "": false, "\n": false, "no\n": false, "yesterday\n": false} {
		if got := confirmed(t.Context(), strings.NewReader(answer)); got != want {
			t.Errorf("%q: %t", answer, got)
		}
	}
}
