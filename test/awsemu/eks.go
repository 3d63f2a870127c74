package awsemu

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// summary is what List shows: no role and no time of change.
type summary struct {
	ClusterName    string `json:"clusterName"`
	Namespace      string `json:"namespace"`
	ServiceAccount string `json:"serviceAccount"`
	ARN            string `json:"associationArn"`
	ID             string `json:"associationId"`
}

type detail struct {
	summary
	RoleARN       string            `json:"roleArn"`
	TargetRoleARN string            `json:"targetRoleArn,omitempty"`
	ExternalID    string            `json:"externalId,omitempty"`
	CreatedAt     float64           `json:"createdAt"`
	ModifiedAt    float64           `json:"modifiedAt"`
	Tags          map[string]string `json:"tags,omitempty"`
	// Terraform's provider sees drift if this is missing.
	DisableSessionTags bool `json:"disableSessionTags"`
}

type associationInput struct {
	Namespace      string            `json:"namespace"`
	ServiceAccount string            `json:"serviceAccount"`
	RoleARN        string            `json:"roleArn"`
	TargetRoleARN  *string           `json:"targetRoleArn"`
	Tags           map[string]string `json:"tags"`
}

func (e *Emulator) summarize(a *Association) summary {
	return summary{e.config.Cluster, a.Namespace, a.ServiceAccount, e.associationARN(a), a.ID}
}

func (e *Emulator) replyDetail(x *exchange, a *Association) *Error {
	d := detail{
		summary: e.summarize(a), RoleARN: a.RoleARN, TargetRoleARN: a.TargetRoleARN, Tags: a.Tags,
		CreatedAt: float64(a.Created.UnixMilli()) / 1000, ModifiedAt: float64(a.Modified.UnixMilli()) / 1000,
	}
	if a.TargetRoleARN != "" {
		d.ExternalID = e.externalID(a)
	}
	return replyJSON(x, map[string]detail{"association": d})
}

func (e *Emulator) checkCluster(x *exchange) *Error {
	if name := x.r.PathValue("cluster"); name != e.config.Cluster {
		return NoCluster.saying("No cluster found for name: " + name + ".")
	}
	return nil
}

func (e *Emulator) describeCluster(x *exchange) *Error {
	if err := e.checkCluster(x); err != nil {
		return err
	}
	return replyJSON(x, json.RawMessage(fmt.Sprintf(`{"cluster": {"name": %q, "arn": %q, "status": "ACTIVE", "identity": {"oidc": {"issuer": %q}}}}`,
		e.config.Cluster, e.arn("cluster/"+e.config.Cluster), e.config.Issuer)))
}

// findLocked returns the association that the path names, as a reader with that lag sees it.
func (e *Emulator) findLocked(x *exchange, lag func(Lag) time.Duration) (*Association, *Error) {
	if err := e.checkCluster(x); err != nil {
		return nil, err
	}
	id := x.r.PathValue("id")
	a := e.histories[e.accountsByID[id]].seenBy(lag)
	if a == nil || a.ID != id {
		return nil, NotFound.saying("Association not found: " + id)
	}
	return a, nil
}

func (e *Emulator) storeLocked(x *exchange, a Association, in associationInput, lag Lag) *Error {
	a.RoleARN = cmp.Or(in.RoleARN, a.RoleARN)
	if in.TargetRoleARN != nil {
		a.TargetRoleARN = *in.TargetRoleARN
	}
	if _, ok := e.roles[a.RoleARN]; !ok {
		return InvalidParameter.saying("Role provided in the request does not exist.")
	}
	a = e.putLocked(a, lag)
	return e.replyDetail(x, &a)
}

func (e *Emulator) createAssociation(x *exchange) *Error {
	if err := e.checkCluster(x); err != nil {
		return err
	}
	var in associationInput
	if json.Unmarshal(x.body, &in) != nil || in.Namespace == "" || in.ServiceAccount == "" {
		return &InvalidParameter
	}
	x.call.Namespace, x.call.ServiceAccount = in.Namespace, in.ServiceAccount
	e.mu.Lock()
	defer e.mu.Unlock()
	if old := e.histories[account{in.Namespace, in.ServiceAccount}].seenBy(noLag); old != nil {
		return &Error{http.StatusConflict, "ResourceInUseException", "Association already exists: " + old.ID}
	}
	return e.storeLocked(x, Association{Namespace: in.Namespace, ServiceAccount: in.ServiceAccount, Tags: in.Tags}, in, x.settings.CreateLag)
}

func (e *Emulator) updateAssociation(x *exchange) *Error {
	var in associationInput
	if json.Unmarshal(x.body, &in) != nil {
		return &InvalidParameter
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	a, err := e.findLocked(x, noLag)
	if err != nil {
		return err
	}
	return e.storeLocked(x, *a, in, x.settings.UpdateLag)
}

func (e *Emulator) deleteAssociation(x *exchange) *Error {
	e.mu.Lock()
	defer e.mu.Unlock()
	a, err := e.findLocked(x, noLag)
	if err != nil {
		return err
	}
	e.deleteLocked(account{a.Namespace, a.ServiceAccount})
	return e.replyDetail(x, a)
}

func (e *Emulator) describeAssociation(x *exchange) *Error {
	e.mu.Lock()
	defer e.mu.Unlock()
	a, err := e.findLocked(x, listLag)
	if err != nil {
		return err
	}
	return e.replyDetail(x, a)
}

func (e *Emulator) listAssociations(x *exchange) *Error {
	if err := e.checkCluster(x); err != nil {
		return err
	}
	query := x.r.URL.Query()
	size, sizeErr := strconv.Atoi(cmp.Or(query.Get("maxResults"), "100"))
	next, _ := url.ParseQuery(cmp.Or(query.Get("nextToken"), "from=0")) // a bad token has no "from"
	from, fromErr := strconv.Atoi(next.Get("from"))
	if sizeErr != nil || fromErr != nil || size < 1 || size > 100 || from < 0 {
		return &InvalidParameter
	}
	size = min(size, x.settings.PageSize)

	e.mu.Lock()
	defer e.mu.Unlock()
	filter, accounts := account{x.call.Namespace, x.call.ServiceAccount}, e.accounts
	if filter.namespace != "" && filter.name != "" {
		accounts = []account{filter}
	}
	reply := struct {
		Associations []summary `json:"associations"`
		NextToken    string    `json:"nextToken,omitempty"`
	}{Associations: []summary{}}
	for i := from; i < len(accounts); i++ {
		key := accounts[i]
		a := e.histories[key].seenBy(listLag)
		if a == nil || key != (account{cmp.Or(filter.namespace, key.namespace), cmp.Or(filter.name, key.name)}) {
			continue
		}
		if len(reply.Associations) == size {
			reply.NextToken = fmt.Sprintf("from=%d&page=%d", i, x.call.Page+1)
			break
		}
		reply.Associations = append(reply.Associations, e.summarize(a))
	}
	return replyJSON(x, reply)
}
