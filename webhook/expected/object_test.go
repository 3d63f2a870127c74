package expected

import (
	"fmt"
	"testing"
	"time"

	"sigs.k8s.io/yaml"
)

func TestWhichObjectsCount(t *testing.T) {
	const target = "namespace: shop, serviceAccount: web"
	scope := Scope{Cluster: "prod", Region: "us-west-2", Namespaces: []string{"platform"}}
	arn := func(region, cluster string) string {
		return fmt.Sprintf(`"arn:aws:eks:%s:111122223333:podidentityassociation/%s/a-1"`, region, cluster)
	}
	for name, c := range map[string]struct {
		metadata, spec, status string
		age                    time.Duration
		counts                 bool
	}{
		"ACK":                  {metadata: "namespace: shop", spec: "clusterName: prod, " + target, counts: true},
		"cluster reference":    {metadata: "namespace: shop", spec: target, counts: true},
		"reconciled here":      {spec: target, status: "associationARN: " + arn("us-west-2", "prod"), counts: true},
		"cluster-scoped":       {spec: "forProvider: {region: us-west-2, " + target + "}", counts: true},
		"allow-listed":         {metadata: "namespace: platform", spec: target, counts: true},
		"nearly lapsed":        {spec: target, age: 9 * time.Minute, counts: true},
		"lapsed":               {spec: target, age: 10 * time.Minute},
		"another tenant":       {metadata: "namespace: other", spec: "forProvider: {" + target + "}"},
		"another cluster":      {spec: "clusterName: staging, " + target},
		"another region":       {spec: "forProvider: {clusterName: prod, region: eu-west-1, " + target + "}"},
		"ACK's other region":   {metadata: "annotations: {services.k8s.aws/region: eu-west-1}", spec: target},
		"reconciled elsewhere": {spec: target, status: "associationARN: " + arn("us-west-2", "staging")},
		"observed elsewhere":   {spec: "forProvider: {" + target + "}", status: "atProvider: {clusterName: staging}"},
		"being deleted":        {metadata: `deletionTimestamp: "2027-01-01T00:00:01Z"`, spec: target},
		"impossible name":      {spec: "namespace: shop.web, serviceAccount: x"},
	} {
		var o object
		if err := yaml.Unmarshal(fmt.Appendf(nil, "{metadata: {%s}, spec: {%s}, status: {%s}}", c.metadata, c.spec, c.status), &o); err != nil {
			t.Fatal(name, err)
		}
		o.Metadata.CreationTimestamp = time.Now().Add(-c.age)
		if spec := scope.spec(resources()[0], &o); counts(spec) != c.counts || c.counts && accountOf(spec).String() != "shop/web" {
			t.Errorf("%s: %+v", name, spec)
		}
	}
}
