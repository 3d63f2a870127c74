# The real module with the real providers. The emulator has no IAM API, so the roles exist already.

variable "aws_url" {}
variable "access_key" {}
variable "secret_key" {}
variable "token" {}
variable "kubeconfig" {}
variable "endpoint" {}
variable "values_file" {}
variable "webhook_role" {}
variable "cni_role" {}

provider "aws" {
  region                      = "us-west-2"
  access_key                  = var.access_key
  secret_key                  = var.secret_key
  token                       = var.token
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true

  endpoints {
    eks = var.aws_url
    iam = var.aws_url
    sts = var.aws_url
  }
}

provider "helm" {
  kubernetes = { config_path = var.kubeconfig }
}

module "podcreds" {
  source = "../terraform"

  cluster_arn        = "arn:aws:eks:us-west-2:111122223333:cluster/test"
  cluster_endpoint   = var.endpoint
  image_repository   = "localhost/podcreds"
  image_tag          = "e2e"
  late_binding       = "all"
  existing_role_arns = { webhook = var.webhook_role, vpc_cni = var.cni_role }
  values             = [file(var.values_file), yamlencode({ webhook = { failurePolicy = "Fail" } })]
}

output "vpc_cni_values" {
  value = module.podcreds.vpc_cni_values
}
