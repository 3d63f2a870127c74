package deploy

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

const (
	// fullValues sets every value.
	fullValues = "test/deploy/testdata/values/full.yaml"
	// releasedValues is the values.yaml of release 0.1.0.
	releasedValues = "test/deploy/testdata/values/0.1.0.yaml"
	digest         = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
)

// valuesFile writes a values file, and returns the flag that uses it.
func valuesFile(t *testing.T, text string) string {
	t.Helper()
	return "--values=" + writeFile(t, t.TempDir(), "values.yaml", []byte(text))
}

func sameManifest(t *testing.T, what string, want, got manifest) {
	t.Helper()
	// Helm's warnings come first.
	_, wantText, _ := strings.Cut(string(want), "---\n")
	_, gotText, _ := strings.Cut(string(got), "---\n")
	if diff := cmp.Diff(wantText, gotText); diff != "" || wantText == "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// rewrite returns a values file as JSON, with each value replaced by what change
// makes of it. change sees a map before its entries, and drops a key by returning nil.
func rewrite(t *testing.T, file string, change func(path string, value json.RawMessage) json.RawMessage) string {
	t.Helper()
	var walk func(path string, value json.RawMessage) json.RawMessage
	walk = func(path string, value json.RawMessage) json.RawMessage {
		var children map[string]json.RawMessage
		if json.Unmarshal(value, &children) != nil || children == nil {
			return value
		}
		for _, key := range slices.Sorted(maps.Keys(children)) {
			child := strings.TrimPrefix(path+"."+key, ".")
			if children[key] = walk(child, change(child, children[key])); children[key] == nil {
				delete(children, key)
			}
		}
		text, err := json.Marshal(children)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	values, err := yaml.YAMLToJSON(Read(t, file))
	if err != nil {
		t.Fatal(err)
	}
	return string(walk("", values))
}

func unchanged(_ string, value json.RawMessage) json.RawMessage { return value }

func TestBlankKeysAreLeftOut(t *testing.T) {
	t.Parallel()
	defaults := render(t)
	for depth := range 3 {
		blank := rewrite(t, "deploy/chart/values.yaml", func(path string, value json.RawMessage) json.RawMessage {
			// Within resources, null is Helm's way to remove a default.
			if strings.Count(path, ".") != depth || strings.Contains(path, ".resources.") {
				return value
			}
			return json.RawMessage("null")
		})
		sameManifest(t, blank, defaults, render(t, valuesFile(t, blank)))
	}
	for seed := range uint64(6) {
		with := func(replacement json.RawMessage) string {
			random := rand.New(rand.NewPCG(seed, 0))
			return rewrite(t, fullValues, func(path string, value json.RawMessage) json.RawMessage {
				needed := regexp.MustCompile(`^(clusterName|region)$|\.resources\.|extraVolumes|\.affinity\.`).MatchString(path)
				if random.IntN(4) > 0 || needed {
					return value
				}
				return replacement
			})
		}
		blank := with(json.RawMessage("null"))
		sameManifest(t, blank, renderFile(t, with(nil)), renderFile(t, blank))
	}
}

func TestTypingAndSpellingDoNotMatter(t *testing.T) {
	t.Parallel()
	clean := rewrite(t, fullValues, unchanged)
	want := renderFile(t, clean)
	for name, change := range map[string]struct{ from, to string }{
		"numbers and booleans in quotes": {`:(\d+|true|false)([,}])`, `:"$1"$2`},
		"no quotes":                      {`([:\[])"([\d.]+|true|false)"([,}\]])`, `$1$2$3`},
		"yes and no":                     {`"enabled":true`, `"enabled":" Yes"`},
		"spaces and line ends":           {`"(clusterName|region|registry|repository|tag|digest|apiServer|url|ipFamily|priorityClassName|interval|role|effect)":"([^"]*)"`, `"$1":" $2\r\n"`},
		"lists as one text":              {`\["([-./\w]+)","([-./\w]+/\w+|karpenter)"\]`, `"$1, $2,"`},
		"one item with no list":          {`"(\w+Secrets|extraArgs|expectedNamespaces|tolerations)":\[([^\]]*)\]`, `"$1":$2`},
		"pull secrets as objects":        {`Secrets":\[("\w+")\]`, `Secrets":[{"name":$1}]`},
		"empty items":                    {`"(extra\w+|\w+Namespaces|tolerations)":\[`, `"$1":[null,"",`},
		"a flag and its value apart":     {`"--([-\w]+)=`, `"--$1 `},
		"flags as a map":                 {`\["--([-\w]+)=(\w+)"\]`, `{"$1":"$2"}`},
		"variables as a map":             {`\[\{"name":"(GOMAXPROCS)","value":"2"\},\{"name":"(NO_PROXY)","value":("[^"]*")\}\]`, `{"$1":2,"$2":$3}`},
		"a digest in the tag":            {`"digest":"([^"]*)"(.*"tag":"[^"]*)`, `"digest":""$2@$1`},
		"a registry with a slash":        {`(mirror.example/ecr)`, `$1/`},
		"what other charts have":         {`^\{`, `{"enabled":true,"x-anchors":{"a":1},"nameOverride":"","fullnameOverride":"podcreds","podSecurityContext":{},"ingress":null,`},
	} {
		changed := regexp.MustCompile(change.from).ReplaceAllString(clean, change.to)
		if changed == clean {
			t.Errorf("%s changes nothing", name)
		}
		sameManifest(t, name, want, renderFile(t, changed))
	}
	words := regexp.MustCompile(`"(eu-west-1|ipv6|all|warn|Always|Fail|NoExecute|Exists|NotIn|DoNotSchedule|karpenter|apps/api|high)"`)
	sameManifest(t, "upper case", want, renderFile(t, words.ReplaceAllStringFunc(clean, strings.ToUpper)))
}

func TestEachWrongTypeIsNamed(t *testing.T) {
	t.Parallel()
	for depth := range 3 {
		var paths []string
		wrong := rewrite(t, fullValues, func(path string, value json.RawMessage) json.RawMessage {
			if strings.Count(path, ".") != depth || strings.Contains(path, "/") || strings.HasSuffix(path, "extraVolumes") {
				return value
			}
			paths = append(paths, path)
			return json.RawMessage(`[[1.5]]`)
		})
		out, err := helm(t, "template", Path(t, "deploy/chart"), valuesFile(t, wrong))
		for _, path := range paths {
			if err == nil || !regexp.MustCompile(`(?m)^- `+regexp.QuoteMeta(path)+`(\[0\])? must be `).Match(out) {
				t.Fatalf("%s is not named: %v\n%s", path, err, out)
			}
		}
	}
}

func TestRefusalsAreOneSentence(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"image: {tag: 1.10}":                                       "image.tag must be in quotes: without them YAML reads it as 1.1, which may not be what you wrote",
		"image: {tag: 1.0}":                                        "image.tag must be in quotes",
		"clusterName: no":                                          "clusterName must be in quotes",
		"commonLabels: {version: 1.20}":                            "commonLabels.version must be in quotes",
		"commonLabels: {owner: Platform Team}":                     "commonLabels.owner must be a label's value",
		"commonLabels: {cost center: a}":                           "each key of commonLabels must be a key such as",
		"image: registry.example/podcreds:1":                       "image must be a map with keys such as",
		"monitoring: true":                                         "monitoring must be a map with keys such as",
		"replicaCount: 3":                                          "replicaCount is not a value of this chart: use webhook.replicas",
		"cluster_name: prod":                                       "use clusterName",
		"tolerations: [{operator: Exists}]":                        "use agent.tolerations or webhook.tolerations",
		"webhook: {nodeselector: {a: b}}":                          "use webhook.nodeSelector",
		"webhook.port: 8443":                                       "write each part of the name as a key of its own",
		"fullnameOverride: mine":                                   "fullnameOverride must be left out",
		"enabled: false":                                           "add `condition: podcreds.enabled`",
		"agent: {serviceAccount: {create: false}}":                 "agent.serviceAccount.create must be true",
		"agent: {port: 80.5}":                                      "agent.port must be a whole number from 1 to 65535, not 80.5",
		"agent: {resources: {limits: {memory: 64m}}}":              "agent.resources.limits.memory must be an amount of memory",
		"agent: {resources: {requests: {memory: 1G}}}":             "so raise agent.resources.limits.memory from 128Mi",
		"agent: {extraEnv: [{value: a}]}":                          "agent.extraEnv[0].name is required",
		"agent: {extraVolumes: [{name: state}]}":                   "agent.extraVolumes needs another name than state",
		"agent: {extraVolumeMounts: [{name: ca, mountPath: /ca}]}": "which agent.extraVolumes lacks",
		"webhook: {namespaceSelector: {team: a}}":                  "webhook.namespaceSelector.team is not a value",
		"webhook: {namespaceSelector: {matchExpressions: [{key: a, operator: In}]}}": "matchExpressions[0].values is needed",
		"proxy: {url: 'me:secret@proxy'}":                                            "proxy.url must be a URL that starts with http://, https:// or socks5://\n",
	} {
		file := valuesFile(t, values)
		out, err := helm(t, "template", Path(t, "deploy/chart"), "--set=region=eu-west-1", file)
		_, message, _ := strings.Cut(string(out), "Error: execution error")
		if err == nil || !strings.Contains(message, want) || strings.Count(message, "\n- ") > 1 {
			t.Errorf("%s: want only %q, got %v: %.400s", values, want, err, out)
		}
	}
}

func TestLintSeesWrongValues(t *testing.T) {
	t.Parallel()
	if out, err := helm(t, "lint", Path(t, "deploy/chart")); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	if out, err := helm(t, "lint", Path(t, "deploy/chart"), "--set=clustername=prod"); err == nil || !strings.Contains(string(out), "use clusterName") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestImageNames(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"image: {tag: 20270104}":                                                                  "localhost/podcreds:20270104",
		"image: {tag: 'v2@" + digest + "'}":                                                       "localhost/podcreds:v2@" + digest,
		"image: {tag: '" + digest + "'}":                                                          "localhost/podcreds:0.1.0@" + digest,
		"global: {imageRegistry: mirror.example}":                                                 "mirror.example/podcreds:0.1.0",
		"image: {registry: a.example, repository: team/podcreds}":                                 "a.example/team/podcreds:0.1.0",
		"{global: {imageRegistry: mirror.example}, image: {repository: 'a.example:5000/team/p'}}": "mirror.example/team/p:0.1.0",
	} {
		if got := webhookPod(t, render(t, valuesFile(t, values))).Containers[0].Image; got != want {
			t.Errorf("%s: the image is %s, want %s", values, got, want)
		}
	}
}

func TestAsADependency(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	if err := os.CopyFS(filepath.Join(parent, "charts", "podcreds"), os.DirFS(Path(t, "deploy/chart"))); err != nil {
		t.Fatal(err)
	}
	writeFile(t, parent, "Chart.yaml", []byte(`{apiVersion: v2, name: platform, version: 1.0.0,
  dependencies: [{name: podcreds, version: "*", alias: creds, condition: creds.enabled}]}`))
	writeFile(t, parent, "values.yaml", []byte(`
global: {imageRegistry: mirror.example, imagePullSecrets: [{name: pull}], storageClass: gp3, image: {tag: 1.5}}
creds: {enabled: true, clusterName: prod, region: eu-west-1, namespaceOverride: kube-system, proxy: null, agent: {hybrid: null}}`))
	out, err := helm(t, "template", "podcreds", parent, "--namespace=platform", "--set=creds.monitoring=null")
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	got := strings.ReplaceAll(string(out), "platform/charts/creds/", "podcreds/")
	sameManifest(t, "as a dependency", render(t, "image.repository=mirror.example/podcreds", "image.pullSecrets={pull}"), manifest(got))
}

func TestReleasedValuesKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	sameManifest(t, releasedValues, render(t), render(t, "--values="+Path(t, releasedValues)))
	if limits := agentPod(t, render(t, "agent.resources.limits=null")).Containers[0].Resources.Limits; len(limits) > 0 {
		t.Errorf("null no longer removes the limits: %v", limits)
	}
}
