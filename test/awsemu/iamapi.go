package awsemu

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"
)

// The IAM calls that the emulator serves: enough to set up and remove what an association needs.
const (
	CreateRole     = "iam:CreateRole"
	GetRole        = "iam:GetRole"
	UpdateTrust    = "iam:UpdateAssumeRolePolicy"
	PutRolePolicy  = "iam:PutRolePolicy"
	DeleteRole     = "iam:DeleteRole"
	ListRoles      = "iam:ListRoles"
	CreateProvider = "iam:CreateOpenIDConnectProvider"
	GetProvider    = "iam:GetOpenIDConnectProvider"
	DeleteProvider = "iam:DeleteOpenIDConnectProvider"
	AddAudience    = "iam:AddClientIDToOpenIDConnectProvider"
	RemoveAudience = "iam:RemoveClientIDFromOpenIDConnectProvider"
)

var (
	noSuchEntity = Error{http.StatusNotFound, "NoSuchEntity", "The entity cannot be found."}
	entityExists = Error{http.StatusConflict, "EntityAlreadyExists", "The entity already exists."}
)

type iamTag struct{ Key, Value string }

// tagsIn reads a request's list of tags, which counts from 1.
func tagsIn(form url.Values) (tags []iamTag) {
	for i := 1; form.Has(fmt.Sprintf("Tags.member.%d.Key", i)); i++ {
		tags = append(tags, iamTag{form.Get(fmt.Sprintf("Tags.member.%d.Key", i)), form.Get(fmt.Sprintf("Tags.member.%d.Value", i))})
	}
	return tags
}

type iamRole struct {
	Path, RoleName string
	ID             string `xml:"RoleId"`
	ARN            string `xml:"Arn"`
	CreateDate     time.Time
	Trust          string   `xml:"AssumeRolePolicyDocument,omitempty"`
	Tags           []iamTag `xml:"Tags>member"`
}

type iamResult struct {
	XMLName     xml.Name
	Role        *iamRole  `xml:",omitempty"`
	Roles       []iamRole `xml:"Roles>member"`
	ProviderARN string    `xml:"OpenIDConnectProviderArn,omitempty"`
	Audiences   []string  `xml:"ClientIDList>member"`
	Tags        []iamTag  `xml:"Tags>member"`
}

// iamOperation reports whether the action is one of IAM's.
func (e *Emulator) iamOperation(name string) (operation, bool) {
	action := "iam:" + name
	var handle func(url.Values) (iamResult, *Error)
	switch action {
	case CreateRole, GetRole, UpdateTrust, PutRolePolicy, DeleteRole:
		handle = func(form url.Values) (iamResult, *Error) { return e.changeRoleLocked(action, form) }
	case ListRoles:
		handle = e.listRolesLocked
	case CreateProvider, GetProvider, DeleteProvider, AddAudience, RemoveAudience:
		handle = func(form url.Values) (iamResult, *Error) { return e.useProviderLocked(action, form) }
	default:
		return operation{}, false
	}
	return operation{action, func(x *exchange) *Error {
		e.mu.Lock()
		defer e.mu.Unlock()
		result, err := handle(x.r.Form)
		if err != nil {
			return err
		}
		result.XMLName.Local = name + "Result"
		return replyQuery(x, "https://iam.amazonaws.com/doc/2010-05-08/", result)
	}}, true
}

func (r Role) describe() iamRole {
	id, _, _ := strings.Cut(Session{RoleARN: r.ARN}.userID(), ":")
	return iamRole{Path: "/", RoleName: path.Base(r.ARN), ID: id, ARN: r.ARN, CreateDate: r.usableAt.UTC().Truncate(time.Second), Trust: url.PathEscape(r.TrustDocument), Tags: r.tags}
}

func (e *Emulator) listRolesLocked(url.Values) (result iamResult, _ *Error) {
	for _, arn := range slices.Sorted(maps.Keys(e.roles)) {
		result.Roles = append(result.Roles, e.roles[arn].describe())
	}
	return result, nil
}

func (e *Emulator) changeRoleLocked(action string, form url.Values) (iamResult, *Error) {
	arn := RoleARN(form.Get("RoleName"))
	// A role's name is unique, whatever its path.
	for known := range e.roles {
		if strings.HasPrefix(known, RoleARN("")) && path.Base(known) == form.Get("RoleName") {
			arn = known
		}
	}
	old, exists := e.roles[arn]
	switch {
	case exists && action == CreateRole:
		return iamResult{}, entityExists.saying("Role with name " + form.Get("RoleName") + " already exists.")
	case !exists && action != CreateRole:
		return iamResult{}, noSuchEntity.saying("The role with name " + form.Get("RoleName") + " cannot be found.")
	case action == GetRole:
		return iamResult{Role: new(old.describe())}, nil
	case action == DeleteRole:
		delete(e.roles, arn)
		return iamResult{}, nil
	}
	document := form.Get("AssumeRolePolicyDocument") + form.Get("PolicyDocument")
	statements, ok := allowStatements(document)
	if !ok {
		return iamResult{}, &Error{http.StatusBadRequest, "MalformedPolicyDocument", "Syntax errors in policy."}
	}
	if action == PutRolePolicy {
		for _, s := range statements {
			old.Allow = slices.Concat(old.Allow, s.Action)
		}
		e.roles[arn] = old
		return iamResult{}, nil
	}
	role := Role{ARN: arn, Allow: old.Allow, TrustDocument: document, tags: slices.Concat(old.tags, tagsIn(form))}
	role.trust(statements, e.providerName())
	return iamResult{Role: new(e.roles[e.putRoleLocked(role)].describe())}, nil
}

// oneOrMore is a policy's text or list of texts.
type oneOrMore []string

func (o *oneOrMore) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]string)(o))
}

// statement is what the emulator reads of one in a policy. It does not look at resources.
type statement struct {
	Effect    string
	Action    oneOrMore
	Principal struct{ Service, Federated, AWS oneOrMore }
	Condition map[string]map[string]oneOrMore
}

func allowStatements(document string) (statements []statement, ok bool) {
	var policy struct{ Statement []statement }
	if json.Unmarshal([]byte(document), &policy) != nil || len(policy.Statement) == 0 {
		return nil, false
	}
	return slices.DeleteFunc(policy.Statement, func(s statement) bool { return s.Effect != "Allow" }), true
}

// trust applies a trust policy. Of the conditions it knows only a web identity's sub and aud.
func (r *Role) trust(statements []statement, provider string) {
	for _, s := range statements {
		allows := func(action string) bool { return matchesAny(s.Action, action) }
		condition := func(claim string) []string {
			return slices.Concat(s.Condition["StringEquals"][provider+":"+claim], s.Condition["StringLike"][provider+":"+claim])
		}
		if allows(AssumeRole) {
			r.TrustRoles = append(r.TrustRoles, s.Principal.AWS...)
			r.TrustPodIdentity = r.TrustPodIdentity || allows("sts:TagSession") && slices.Contains(s.Principal.Service, PodIdentityAudience)
		}
		if !allows(AssumeRoleWithWebIdentity) || !slices.Contains(s.Principal.Federated, providerARN(provider)) {
			continue
		}
		if len(condition("sub")) == 0 {
			r.TrustAccounts = append(r.TrustAccounts, "*")
		}
		for _, subject := range condition("sub") {
			r.TrustAccounts = append(r.TrustAccounts, strings.Replace(strings.TrimPrefix(subject, "system:serviceaccount:"), ":", "/", 1))
		}
		if audiences := condition("aud"); len(audiences) == 1 {
			r.TrustAudience = audiences[0]
		}
	}
}

func (e *Emulator) providerName() string { return strings.TrimPrefix(e.config.Issuer, "https://") }

func providerARN(name string) string { return "arn:aws:iam::" + AccountID + ":oidc-provider/" + name }

// useProviderLocked knows one provider, the cluster's, which exists while it has an audience.
func (e *Emulator) useProviderLocked(action string, form url.Values) (iamResult, *Error) {
	arn, audiences := providerARN(e.providerName()), slices.Clone(e.settings.ProviderAudiences)
	switch {
	case action == CreateProvider && len(audiences) > 0:
		return iamResult{}, &entityExists
	case action == CreateProvider && form.Get("Url") == e.config.Issuer:
		e.providerTags = tagsIn(form)
		for key := range form {
			if strings.HasPrefix(key, "ClientIDList.member.") {
				audiences = append(audiences, form.Get(key))
			}
		}
	case len(audiences) == 0 || form.Get("OpenIDConnectProviderArn") != arn:
		return iamResult{}, &noSuchEntity
	case action == DeleteProvider:
		audiences = nil
	case action != GetProvider:
		audiences = slices.DeleteFunc(audiences, func(audience string) bool { return audience == form.Get("ClientID") })
		if action == AddAudience {
			audiences = append(audiences, form.Get("ClientID"))
		}
	}
	e.settings.ProviderAudiences = audiences
	return iamResult{ProviderARN: arn, Audiences: audiences, Tags: e.providerTags}, nil
}

// TrustDocument returns a role's trust policy, as it was last set.
func (e *Emulator) TrustDocument(role string) string { return e.role(RoleARN(role)).TrustDocument }
