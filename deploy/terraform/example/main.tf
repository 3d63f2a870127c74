# An EKS cluster whose CNI uses Pod Identity from its first node, in one apply.

terraform {
  required_providers {
    aws  = { source = "hashicorp/aws", version = "~> 6.28" }
    helm = { source = "hashicorp/helm", version = "~> 3.0" }
  }
}

provider "aws" {
  region = var.region
}

provider "helm" {
  kubernetes = {
    host                   = module.eks.cluster_endpoint
    cluster_ca_certificate = base64decode(module.eks.cluster_certificate_authority_data)
    exec = {
      api_version = "client.authentication.k8s.io/v1beta1"
      command     = "aws"
      args        = ["eks", "get-token", "--region", var.region, "--cluster-name", module.eks.cluster_name]
    }
  }
}

module "eks" {
  source  = "terraform-aws-modules/eks/aws"
  version = "~> 21.19"

  name               = var.name
  kubernetes_version = "1.36"
  vpc_id             = var.vpc_id
  subnet_ids         = var.subnet_ids

  # Helm has to reach the API server, as its administrator.
  endpoint_public_access                   = true
  endpoint_public_access_cidrs             = var.admin_cidrs
  enable_cluster_creator_admin_permissions = true

  addons = {
    vpc-cni = {
      before_compute       = true
      configuration_values = jsonencode(module.podcreds.vpc_cni_values)
    }
    kube-proxy = { before_compute = true }
    coredns    = {}
  }

  eks_managed_node_groups = {
    default = {
      instance_types = ["m7i.large"]
      min_size       = 2
      max_size       = 3
      desired_size   = 2

      iam_role_attach_cni_policy = false
      # Keeps pods away from the node role.
      metadata_options = {
        http_tokens                 = "required"
        http_put_response_hop_limit = 1
      }
    }
  }
}

# Never add depends_on = [module.eks]: that waits for nodes, which wait for this.
module "podcreds" {
  source = "./.."

  cluster_arn      = module.eks.cluster_arn
  cluster_endpoint = module.eks.cluster_endpoint
  image_repository = var.image_repository
  late_binding     = "all"
}
