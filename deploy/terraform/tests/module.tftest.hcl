mock_provider "aws" {
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/made" }
  }
}

mock_provider "helm" {}

variables {
  cluster_arn      = "arn:aws:eks:eu-west-1:111122223333:cluster/prod"
  cluster_endpoint = "https://api.example"
  image_repository = "registry.example/podcreds"
}

run "defaults" {
  assert {
    condition     = !helm_release.podcreds.wait
    error_message = "The release must not wait for nodes."
  }
  assert {
    condition = yamldecode(reverse(helm_release.podcreds.values)[0]) == {
      clusterName = "prod"
      region      = "eu-west-1"
      apiServer   = "https://api.example"
      ipFamily    = "ipv4"
      lateBinding = "labelled"
      image       = { repository = "registry.example/podcreds", tag = "" }
      agent       = { port = 80 }

      namespaceOverride = ""
    }
    error_message = "The chart gets the wrong values."
  }
  assert {
    condition = [for a in aws_eks_pod_identity_association.this : "${a.cluster_name}:${a.namespace}/${a.service_account}"] == [
      "prod:kube-system/aws-node", "prod:kube-system/podcreds-webhook",
    ]
    error_message = "The CNI and the webhook each need an association."
  }
  assert {
    condition = jsondecode(aws_iam_role.this["vpc_cni"].assume_role_policy).Statement[0].Condition.StringEquals == {
      "aws:RequestTag/eks-cluster-arn"            = var.cluster_arn
      "aws:RequestTag/kubernetes-namespace"       = "kube-system"
      "aws:RequestTag/kubernetes-service-account" = "aws-node"
    }
    error_message = "A role must trust one account of one cluster."
  }
  assert {
    condition = { for s in jsondecode(aws_iam_role_policy.webhook[0].policy).Statement : s.Action => s.Resource } == {
      "eks:ListPodIdentityAssociations"    = var.cluster_arn
      "eks:DescribePodIdentityAssociation" = "arn:aws:eks:eu-west-1:111122223333:podidentityassociation/prod/*"
    }
    error_message = "The webhook may read this cluster's associations, and nothing else."
  }
  assert {
    condition     = output.vpc_cni_values.extraEnv[0].value == "http://169.254.170.23/v1/credentials"
    error_message = "aws-node gets the wrong URL."
  }
}

run "another_partition_with_untidy_input" {
  variables {
    cluster_arn  = " arn:aws-cn:eks:cn-north-1:111122223333:cluster/prod\n"
    late_binding = "All "
  }
  assert {
    condition     = aws_iam_role_policy_attachment.vpc_cni_ipv4[0].policy_arn == "arn:aws-cn:iam::aws:policy/AmazonEKS_CNI_Policy"
    error_message = "The CNI policy must be the partition's."
  }
  assert {
    condition     = local.cluster_name == "prod" && yamldecode(reverse(helm_release.podcreds.values)[0]).lateBinding == "all"
    error_message = "White space and letter case must not matter."
  }
}

run "ipv6_on_another_port" {
  variables {
    ip_family  = "ipv6"
    agent_port = 2780
  }
  assert {
    condition     = output.vpc_cni_values.extraEnv[0].value == "http://[fd00:ec2::23]:2780/v1/credentials"
    error_message = "aws-node gets the wrong URL."
  }
  assert {
    condition     = length(aws_iam_role_policy.vpc_cni_ipv6) == 1 && length(aws_iam_role_policy_attachment.vpc_cni_ipv4) == 0
    error_message = "An IPv6 cluster needs the IPv6 policy alone."
  }
  assert {
    condition = { for s in jsondecode(aws_iam_role_policy.vpc_cni_ipv6[0].policy).Statement : s.Resource => s.Action } == {
      "*" = [
        "ec2:AssignIpv6Addresses", "ec2:DescribeInstances", "ec2:DescribeInstanceTypes", "ec2:DescribeNetworkInterfaces",
        "ec2:DescribeSecurityGroups", "ec2:DescribeSubnets", "ec2:DescribeTags",
      ]
      "arn:aws:ec2:*:*:network-interface/*" = ["ec2:CreateTags"]
    }
    error_message = "The IPv6 policy must be the one that the CNI documents."
  }
}

run "existing_role_and_another_cni" {
  variables {
    vpc_cni            = false
    existing_role_arns = { webhook = "arn:aws:iam::111122223333:role/mine" }
  }
  assert {
    condition     = length(aws_iam_role.this) == 0 && output.role_arns == { webhook = "arn:aws:iam::111122223333:role/mine" }
    error_message = "No role may be made."
  }
}

run "wrong_inputs" {
  command = plan
  variables {
    cluster_arn        = "prod"
    cluster_endpoint   = "api.example"
    image_repository   = "registry.example/podcreds:1.0"
    ip_family          = "dual"
    agent_port         = 0
    late_binding       = "true"
    existing_role_arns = { cni = "arn:aws:iam::111122223333:role/mine" }
  }
  expect_failures = [
    var.cluster_arn, var.cluster_endpoint, var.image_repository, var.ip_family, var.agent_port, var.late_binding, var.existing_role_arns,
  ]
}

run "trust_policies" {
  variables {
    oidc_provider_arn = "arn:aws:iam::111122223333:oidc-provider/oidc.example/id/A"
    trust_patterns = {
      previews = { namespaces = ["preview-*"], service_accounts = ["api", "worker-*"] }
      named    = { namespaces = ["kube-system"], service_accounts = ["default"] }
    }
  }
  assert {
    condition = jsondecode(output.trust_policies.previews).Statement[0].Condition == {
      StringEquals  = { "oidc.example/id/A:aud" = ["pods.eks.amazonaws.com"] }
      StringLike    = { "oidc.example/id/A:sub" = ["system:serviceaccount:preview-*:api", "system:serviceaccount:preview-*:worker-*"] }
      StringNotLike = { "oidc.example/id/A:sub" = ["system:serviceaccount:kube-system:*", "system:serviceaccount:*:default"] }
    }
    error_message = "The policy must admit what the patterns cover, and no more."
  }
  assert {
    condition     = keys(jsondecode(output.trust_policies.named).Statement[0].Condition) == ["StringEquals", "StringLike"]
    error_message = "What is named exactly must be admitted."
  }
}
