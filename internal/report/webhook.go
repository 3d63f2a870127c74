package report

// WebhookComponent is the source of the webhook's Events, which are about pods.
const (
	WebhookComponent = "podcreds-webhook"
	ReasonNotWired   = "NotWired"
	ReasonRepaired   = "EvictedForRepair"
)

// The webhook's leader publishes its report in this annotation of this Lease. Package leaderreport has the type.
const (
	LeaderLease      = "podcreds-webhook"
	LeaderAnnotation = "podcreds.io/report"
)
