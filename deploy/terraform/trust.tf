locals {
  provider_arn = var.oidc_provider_arn == null ? "" : trimspace(var.oidc_provider_arn)
  issuer       = reverse(split(":oidc-provider/", local.provider_arn))[0]

  # As in podcreds, these two count only where they are named exactly.
  unnamed = {
    for key, p in var.trust_patterns : key => concat(
      contains(p.namespaces, "kube-system") ? [] : ["system:serviceaccount:kube-system:*"],
      contains(p.service_accounts, "default") ? [] : ["system:serviceaccount:*:default"],
    )
  }

  trust_policies = {
    for key, p in var.trust_patterns : key => jsonencode({
      Version = "2012-10-17"
      Statement = [{
        Effect    = "Allow"
        Principal = { Federated = local.provider_arn }
        Action    = "sts:AssumeRoleWithWebIdentity"
        Condition = {
          for operator, values in {
            StringEquals  = ["pods.eks.amazonaws.com"]
            StringLike    = [for pair in setproduct(p.namespaces, p.service_accounts) : "system:serviceaccount:${pair[0]}:${pair[1]}"]
            StringNotLike = local.unnamed[key]
          } : operator => { "${local.issuer}:${operator == "StringEquals" ? "aud" : "sub"}" = values } if length(values) > 0
        }
      }]
    })
  }
}
