// Package webhook assembles podcreds-webhook from its flags. Every replica
// admits pods and keeps the certificate; the holder of the Lease also runs the
// mirror and repair.
//
// It needs these rights in the whole cluster:
//
//	serviceaccounts, namespaces                 get list watch
//	pods                                        get list watch
//	pods/eviction                               create (with --repair)
//	nodes                                       list watch patch
//	jobs                                        get (with --repair)
//	events                                      create
//	associations.podcreds.io                    get list watch
//	associations.podcreds.io/status             patch
//	mirroredassociations.podcreds.io            get list watch create patch delete
//	podidentityassociations (ACK, Crossplane)   list watch (with --cluster-name)
//	mutatingwebhookconfigurations "podcreds"    get list watch patch (with --in-cluster)
//
// And these in its own namespace:
//
//	leases                                                 create
//	leases "podcreds-webhook", "podcreds-webhook-repairs"  get update
//	secrets "podcreds-webhook-tls"                         get list watch update (with --in-cluster)
//	configmaps "pod-identity-webhook"                      list watch (with --watch-config-map)
package webhook
