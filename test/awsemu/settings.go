package awsemu

import (
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/test/wait"
)

// Settings are the behaviours that vary, or that AWS does not document.
type Settings struct {
	EKSAuth, EKS, STS, IMDS Service

	// A change takes the lag that is set when it is made.
	CreateLag, UpdateLag, DeleteLag Lag
	// LagError is EKS Auth's answer while a new association has not reached it:
	// NotFound, AccessDenied or InvalidRequest.
	LagError Error
	// WrongClusterError answers a call that names another cluster.
	WrongClusterError Error
	// RoleLag is how long a role cannot be assumed after PutRole first makes it.
	RoleLag time.Duration

	// Lifetime and TargetLifetime apply to EKS Auth sessions without and with a target role.
	Lifetime, TargetLifetime time.Duration
	// STSLifetime, if set, replaces the duration that an STS call asks for.
	STSLifetime  time.Duration
	NodeLifetime time.Duration

	// ClockOffset moves AWS's clock: the Date header, expiry of credentials and
	// the age of signatures. Tokens are judged by the cluster's clock.
	ClockOffset time.Duration
	// MaxSkew is how far a signature's time may be from AWS's clock.
	MaxSkew time.Duration

	// ProviderAudiences is the client list of the cluster's IAM OIDC provider. Empty means no provider.
	ProviderAudiences []string
	PageSize          int

	// Intercept sees each authenticated call before it takes effect. It may block, or return an error to answer with.
	Intercept func(Call) *Error
}

// Defaults returns the settings of a new emulator.
func Defaults() Settings {
	return Settings{
		LagError: NotFound, WrongClusterError: NoCluster,
		Lifetime: 6 * time.Hour, TargetLifetime: 59 * time.Minute, NodeLifetime: 6 * time.Hour,
		MaxSkew:           15 * time.Minute,
		ProviderAudiences: []string{IRSAAudience, PodIdentityAudience},
		PageSize:          100,
	}
}

// Lag is how long a change to an association takes to reach each of its readers.
type Lag struct {
	Auth    time.Duration // EKS Auth
	List    time.Duration // List and Describe
	Webhook time.Duration // the managed webhook
}

// Service is the health of one service.
type Service struct {
	Latency time.Duration
	// Rate is the calls allowed each second, with a burst of as many. Zero means no limit.
	Rate   float64
	Outage Outage
}

// Outage is a way of failing every call.
type Outage int

// The outages.
const (
	Up          Outage = iota
	Unavailable        // 503
	Internal           // 500
	Throttling         // as if over the rate
	Reset              // the connection closes with no answer
	Hang               // no answer until the outage or the caller ends
)

// Settings returns the settings in force.
func (e *Emulator) Settings() Settings {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.settings
}

// Set changes the settings. change must not call the emulator.
func (e *Emulator) Set(change func(*Settings)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change(&e.settings)
	close(e.changed)
	e.changed = make(chan struct{})
}

// Now returns the time by AWS's clock.
func (e *Emulator) Now() time.Time { return time.Now().Add(e.Settings().ClockOffset) }

func (x *exchange) serviceName() string {
	name, _, _ := strings.Cut(x.call.Action, ":")
	return name
}

func (s *Settings) service(name string) Service {
	switch name {
	case "eks-auth":
		return s.EKSAuth
	case "eks":
		return s.EKS
	case "sts":
		return s.STS
	case "imds":
		return s.IMDS
	}
	return Service{}
}

// disturb applies the service's latency, outage and rate.
func (e *Emulator) disturb(x *exchange) *Error {
	name := x.serviceName()
	for x.settings.service(name).Outage == Hang {
		e.mu.Lock()
		x.settings = e.settings
		changed := e.changed
		e.mu.Unlock()
		if x.settings.service(name).Outage != Hang {
			break
		}
		select {
		case <-changed:
		case <-x.r.Context().Done():
			return &Dropped
		}
	}
	service := x.settings.service(name)
	allowed := e.allow(name, service.Rate)
	if service.Latency > 0 && wait.Sleep(x.r.Context(), service.Latency) != nil {
		return &Dropped
	}
	switch {
	case service.Outage == Reset:
		return &Dropped
	case service.Outage == Unavailable:
		return &ServiceUnavailable
	case service.Outage == Internal:
		return &InternalServer
	case service.Outage != Throttling && allowed:
		return nil
	case name == "sts":
		return &Error{http.StatusBadRequest, "Throttling", Throttled.Message}
	}
	return &Throttled
}

func (e *Emulator) allow(service string, perSecond float64) bool {
	if perSecond == 0 {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := e.limiters[service]; l == nil || l.Limit() != rate.Limit(perSecond) {
		e.limiters[service] = rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond)))
	}
	return e.limiters[service].Allow()
}
