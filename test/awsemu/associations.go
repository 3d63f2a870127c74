package awsemu

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"
)

// Association is an EKS Pod Identity association. Its roles may be given as bare names.
type Association struct {
	Namespace, ServiceAccount string
	RoleARN, TargetRoleARN    string
	Tags                      map[string]string

	// The emulator sets these.
	ID                string
	Created, Modified time.Time
}

type account struct{ namespace, name string }

// history is an account's associations over time. It only grows, so a copy of the slice is a snapshot.
type history []version

type version struct {
	association *Association // nil after a deletion
	at          time.Time
	lag         Lag
}

// seenBy returns the newest version that has reached a reader.
func (h history) seenBy(lag func(Lag) time.Duration) *Association {
	for _, v := range slices.Backward(h) {
		if d := lag(v.lag); d == 0 || time.Since(v.at) >= d {
			return v.association
		}
	}
	return nil
}

func (e *Emulator) history(a account) history {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.histories[a]
}

// Associate gives an account a role, replacing any that it has. See Put.
func (e *Emulator) Associate(namespace, serviceAccount, role string) Association {
	return e.Put(Association{Namespace: namespace, ServiceAccount: serviceAccount, RoleARN: role})
}

// Put creates or updates an account's association, with the lag in Settings.
// Roles that do not exist are created with the trust that the association needs.
func (e *Emulator) Put(a Association) Association {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.histories[account{a.Namespace, a.ServiceAccount}].seenBy(noLag) != nil {
		return e.putLocked(a, e.settings.UpdateLag)
	}
	return e.putLocked(a, e.settings.CreateLag)
}

// PutLagged is Put with a lag of its own.
func (e *Emulator) PutLagged(a Association, lag Lag) Association {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.putLocked(a, lag)
}

func (e *Emulator) putLocked(a Association, lag Lag) Association {
	a.RoleARN = RoleARN(a.RoleARN)
	if _, ok := e.roles[a.RoleARN]; !ok {
		e.putRoleLocked(Role{ARN: a.RoleARN, TrustPodIdentity: true})
	}
	if a.TargetRoleARN != "" {
		a.TargetRoleARN = RoleARN(a.TargetRoleARN)
		if _, ok := e.roles[a.TargetRoleARN]; !ok {
			e.putRoleLocked(Role{ARN: a.TargetRoleARN, TrustRoles: []string{a.RoleARN}})
		}
	}

	key, now := account{a.Namespace, a.ServiceAccount}, time.Now()
	h := e.histories[key]
	if len(h) == 0 {
		e.accounts = append(e.accounts, key)
	}
	a.ID, a.Created, a.Modified = "a-"+strings.ToLower(rand.Text()[:17]), now, now
	if old := h.seenBy(noLag); old != nil {
		a.ID, a.Created = old.ID, old.Created
	}
	e.accountsByID[a.ID] = key
	e.histories[key] = append(h, version{&a, now, lag})
	return a
}

// Dissociate deletes an account's association, if it has one, with the lag in Settings.
func (e *Emulator) Dissociate(namespace, serviceAccount string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.deleteLocked(account{namespace, serviceAccount})
}

func (e *Emulator) deleteLocked(key account) {
	if h := e.histories[key]; len(h) > 0 {
		e.histories[key] = append(h, version{nil, time.Now(), e.settings.DeleteLag})
	}
}

// WebhookKnows reports whether the managed webhook has learnt of an association for the account.
func (e *Emulator) WebhookKnows(namespace, serviceAccount string) bool {
	return e.history(account{namespace, serviceAccount}).seenBy(webhookLag) != nil
}

func (e *Emulator) associationARN(a *Association) string {
	return e.arn("podidentityassociation/" + e.config.Cluster + "/" + a.ID)
}

func (e *Emulator) externalID(a *Association) string {
	return strings.Join([]string{e.config.Region, AccountID, e.config.Cluster, a.Namespace, a.ServiceAccount}, "/")
}
