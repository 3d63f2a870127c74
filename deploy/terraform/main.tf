locals {
  cluster_arn  = trimspace(var.cluster_arn)
  arn_parts    = split(":", local.cluster_arn)
  partition    = local.arn_parts[1]
  region       = local.arn_parts[3]
  cluster_name = trimprefix(local.arn_parts[5], "cluster/")

  namespace = trimspace(var.namespace)
  ip_family = lower(trimspace(var.ip_family))
  chart     = "${path.module}/../chart"
}

resource "helm_release" "podcreds" {
  name             = "podcreds"
  chart            = local.chart
  namespace        = local.namespace
  create_namespace = true

  # There may be no node yet, and nodes cannot become Ready until this is installed.
  wait = false

  # The provider notices a change to a local chart only when its version changes.
  description = "chart ${sha1(join("", [for file in fileset(local.chart, "**") : filesha1("${local.chart}/${file}")]))}"

  values = concat(
    # The chart's own choice would depend on how many nodes happen to have joined.
    [yamlencode({ webhook = { replicas = 2 } })],
    var.values,
    # Last, because the roles and aws-node's wiring are made from the same settings.
    [yamlencode({
      clusterName = local.cluster_name
      region      = local.region
      apiServer   = trimspace(var.cluster_endpoint)
      ipFamily    = local.ip_family
      lateBinding = lower(trimspace(var.late_binding))
      image       = { repository = trimspace(var.image_repository), tag = trimspace(var.image_tag) }
      agent       = { port = var.agent_port }

      namespaceOverride = ""
    })],
  )
}
