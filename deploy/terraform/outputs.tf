locals {
  # The names are the managed webhook's, so it finds aws-node wired and adds nothing twice.
  token           = "eks-pod-identity-token"
  token_directory = "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount"
  agent_host      = local.ip_family == "ipv6" ? "[fd00:ec2::23]" : "169.254.170.23"
  agent_address   = var.agent_port == 80 ? local.agent_host : "${local.agent_host}:${var.agent_port}"
}

output "vpc_cni_values" {
  description = "Values for the vpc-cni add-on that wire aws-node with no webhook. They depend on no resource."
  value = {
    extraEnv = [
      { name = "AWS_CONTAINER_CREDENTIALS_FULL_URI", value = "http://${local.agent_address}/v1/credentials" },
      { name = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", value = "${local.token_directory}/${local.token}" },
    ]
    extraVolumeMounts = [{ name = local.token, mountPath = local.token_directory, readOnly = true }]
    extraVolumes = [{
      name = local.token
      projected = {
        sources = [{ serviceAccountToken = { audience = "pods.eks.amazonaws.com", expirationSeconds = 86400, path = local.token } }]
      }
    }]
  }
}

output "role_arns" {
  description = "The associated roles, under the keys webhook and vpc_cni."
  value       = { for key, association in aws_eks_pod_identity_association.this : key => association.role_arn }
}

output "trust_policies" {
  description = "For each of trust_patterns, a role's trust policy that admits the service accounts it covers."
  value       = local.trust_policies
}
