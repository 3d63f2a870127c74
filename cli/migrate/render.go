package migrate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/internal/association"
)

// document is text in a language whose comments start with #, as in a shell, HCL and YAML.
type document struct{ strings.Builder }

// comment keeps any text within its line.
func (d *document) comment(text string) {
	d.WriteString(strings.TrimSpace("# "+check.Printable(text)) + "\n")
}

// render writes each move with its code, which is commented out where the move is blocked.
func (p *Plan) render(intro []string, code func(Move) string) string {
	var d document
	for _, line := range append(intro, "Nothing in the cluster shows a program's SDK. One from before 2024 may need the annotation podcreds.io/relay to use an association.") {
		d.comment(line)
	}
	for _, reason := range p.Unread {
		d.comment("Not checked: " + reason)
	}
	if len(p.Moves) == 0 {
		d.comment("No service account has an IRSA role.")
	}
	for _, m := range p.Moves {
		d.WriteString("\n")
		d.comment(m.Account.String() + ": " + m.Role)
		for _, blocker := range m.Blockers {
			d.comment("Cannot move yet: " + blocker + ".")
		}
		switch {
		case m.Done:
			d.comment("It already has an association.")
		case m.Trust == nil:
		case len(m.Blockers) == 0:
			d.WriteString(code(m))
		default:
			for line := range strings.Lines(code(m)) {
				d.comment(strings.TrimSuffix(line, "\n"))
			}
		}
		for _, step := range m.Then {
			if len(m.Blockers) == 0 {
				d.comment(strings.TrimSpace(step.Text + " " + string(step.Command)))
			}
		}
	}
	return d.String()
}

func (m Move) statement() string {
	// Strings always encode.
	data, _ := json.Marshal(m.Trust)
	return string(data)
}

const repairNote = "Once an association takes effect, podcreds evicts the pods that still use IRSA if they are failing or under 5 minutes old."

// Commands returns a script for a POSIX shell. It keeps a trust policy's other statements, and adds its own only once.
// A move that fails stops no other, and makes the script's exit code 1.
func (p *Plan) Commands() string {
	iam := func(words ...string) check.Command {
		// IAM has no regions, but one tells the CLI its partition.
		if p.Region != "" {
			words = slices.Insert(words, 1, "--region", p.Region)
		}
		return check.Shell(append([]string{"aws", "iam"}, words...)...)
	}
	return "failed=\n" + p.render([]string{"For each service account: add a statement to the role's trust policy, and create the association.", repairNote}, func(m Move) string {
		role, _ := check.ParseRole(m.Role)
		const policy = "Role.AssumeRolePolicyDocument"
		merged := fmt.Sprintf("merge(%s, {Statement: [to_array(%[1]s.Statement)[?Sid != `%q`], `[%s]`][]})", policy, m.Trust.Sid, strings.ReplaceAll(m.statement(), "`", `\u0060`))
		return fmt.Sprintf("policy=$(%s) &&\n  %s \"$policy\" &&\n  %s ||\n  failed=yes\n",
			iam("get-role", "--role-name="+role.Name, "--output", "json", "--query", merged),
			iam("update-assume-role-policy", "--role-name="+role.Name, "--policy-document"),
			check.Associate(p.Region, p.Cluster, m.Account, m.Role))
	}) + "\ntest -z \"$failed\"\n"
}

// hcl quotes text so that Terraform reads no template in it.
func hcl(text string) string {
	return strings.NewReplacer("${", "$${", "%{", "%%{").Replace(strconv.Quote(check.Printable(text)))
}

// Terraform returns a policy document and an association for each move.
func (p *Plan) Terraform() string {
	return p.render([]string{"Add each policy document to source_policy_documents of its role's trust policy, before or with its association.", repairNote}, func(m Move) string {
		// No name in Kubernetes has an underscore, so these differ.
		name := hcl("sa_" + m.Account.Namespace + "__" + strings.ReplaceAll(m.Account.Name, ".", "_"))
		var d strings.Builder
		fmt.Fprintf(&d, `data "aws_iam_policy_document" %s {
  statement {
    sid     = %s
    actions = ["%s"]
    principals {
      type        = "Service"
      identifiers = [%s]
    }
`, name, hcl(m.Trust.Sid), strings.Join(m.Trust.Action, `", "`), hcl(m.Trust.Principal["Service"]))
		for test, conditions := range m.Trust.Condition {
			for _, variable := range slices.Sorted(maps.Keys(conditions)) {
				fmt.Fprintf(&d, "    condition {\n      test     = %s\n      variable = %s\n      values   = [%s]\n    }\n", hcl(test), hcl(variable), hcl(conditions[variable]))
			}
		}
		fmt.Fprintf(&d, `  }
}

resource "aws_eks_pod_identity_association" %s {
  cluster_name    = %s
  namespace       = %s
  service_account = %s
  role_arn        = %s
}
`, name, hcl(p.Cluster), hcl(m.Account.Namespace), hcl(m.Account.Name), hcl(m.Role))
		return d.String()
	})
}

// YAML returns an Association for each move.
func (p *Plan) YAML() string {
	return p.render([]string{"The cluster's IAM OIDC provider needs the statements' audience in its client list.", repairNote}, func(m Move) string {
		// Names and ARNs are printable ASCII, which Go and YAML quote alike.
		return fmt.Sprintf("# Add to the role's trust policy: %s\n---\napiVersion: %s\nkind: %s\nmetadata: {namespace: %q, name: %q}\nspec: {roleArn: %q}\n",
			check.Printable(m.statement()), association.APIVersion, association.DeclaredKind, m.Account.Namespace, m.Account.Name, m.Role)
	})
}
