package report

// WebhookComponent is the source of the webhook's Events, which are about pods.
const (
	WebhookComponent = "podcreds-webhook"
	ReasonNotWired   = "NotWired"
	ReasonRepaired   = "EvictedForRepair"
)
