package exchange_test

import (
	"context"
	"net/http"
	"testing"

	"podcreds.io/podcreds/internal/report"
)

func TestOnlyCertainlyWrongSettingsAreAFault(t *testing.T) {
	const here = "https://oidc.eks.eu-west-1.amazonaws.com/id/AB12"
	described := func(issuer string) canned {
		return canned{status: http.StatusOK, body: `{"cluster":{"identity":{"oidc":{"issuer":"` + issuer + `"}}}}`}
	}
	refused := func(status int, code string) canned {
		return canned{status: status, header: http.Header{"X-Amzn-Errortype": {code}}}
	}
	for name, c := range map[string]struct {
		issuer string
		eks    canned
		want   report.Cause
		final  bool
	}{
		"right":                  {here, described(here), "", true},
		"a dual-stack issuer":    {"https://oidc-eks.eu-west-1.api.aws/id/AB12", described(here), "", true},
		"another region":         {"https://oidc.eks.us-east-2.amazonaws.com/id/AB12", refused(503, ""), report.WrongRegion, false},
		"no such cluster":        {"", refused(404, "ResourceNotFoundException:http://internal.invalid/"), report.WrongCluster, false},
		"another cluster":        {here, described("https://oidc.eks.eu-west-1.amazonaws.com/id/CD34"), report.WrongCluster, false},
		"no permission":          {here, refused(403, "AccessDeniedException"), "", true},
		"an outage":              {here, refused(503, "ServiceUnavailableException"), "", false},
		"a proxy's own 404":      {here, refused(404, ""), "", false},
		"the API server is away": {"", described(here), "", false},
	} {
		client := c.eks.client("eu-west-1")
		var got report.Cause
		wrong, final := client.CheckSettings(t.Context(), func(context.Context) string { return c.issuer })
		if wrong != nil {
			got = wrong.Cause
		}
		if got != c.want || final != c.final || c.eks.host != "eks.eu-west-1.amazonaws.com" {
			t.Errorf("%s: got %q, final %t, from %s", name, got, final, c.eks.host)
		}
		c.eks = refused(404, "ResourceNotFoundException")
		if _, failure := client.EKS(t.Context(), podToken()); (failure.Cause == report.NoAssociation) != (c.want == "") || c.want != "" && failure.Cause != c.want {
			t.Errorf("%s: a pod is told %s", name, failure)
		}
	}
}
