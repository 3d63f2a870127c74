# Stands in for terraform-aws-modules/eks, which needs a registry. It has the inputs
# and outputs that the example uses, and the same order: cluster, add-ons, nodes.

variable "name" { type = string }
variable "kubernetes_version" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "endpoint_public_access" { type = bool }
variable "endpoint_public_access_cidrs" { type = list(string) }
variable "enable_cluster_creator_admin_permissions" { type = bool }

variable "addons" {
  type = map(object({ before_compute = optional(bool, false), configuration_values = optional(string) }))
}

variable "eks_managed_node_groups" {
  type = map(object({ iam_role_attach_cni_policy = bool, metadata_options = object({ http_put_response_hop_limit = number }) }))
}

resource "terraform_data" "cluster" {}

resource "terraform_data" "addons" {
  input = [terraform_data.cluster.id, var.addons]
}

resource "terraform_data" "nodes" {
  input = [terraform_data.cluster.id, var.eks_managed_node_groups]
}

output "cluster_arn" { value = terraform_data.cluster.id }
output "cluster_name" { value = terraform_data.cluster.id }
output "cluster_endpoint" { value = terraform_data.cluster.id }
output "cluster_certificate_authority_data" { value = terraform_data.cluster.id }
