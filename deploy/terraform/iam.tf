locals {
  accounts = merge(
    { webhook = { namespace = local.namespace, name = "podcreds-webhook" } },
    var.vpc_cni ? { vpc_cni = { namespace = "kube-system", name = "aws-node" } } : {},
  )
  new_roles = { for key, account in local.accounts : key => account if !contains(keys(var.existing_role_arns), key) }
  role_arns = merge({ for key, role in aws_iam_role.this : key => role.arn }, var.existing_role_arns)

  new_cni_role = contains(keys(local.new_roles), "vpc_cni")
}

resource "aws_iam_role" "this" {
  for_each = local.new_roles

  name_prefix          = "${each.value.name}-"
  description          = "${each.value.namespace}/${each.value.name} in ${local.cluster_name}"
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "pods.eks.amazonaws.com" }
      Action    = ["sts:AssumeRole", "sts:TagSession"]
      Condition = {
        StringEquals = {
          "aws:RequestTag/eks-cluster-arn"            = local.cluster_arn
          "aws:RequestTag/kubernetes-namespace"       = each.value.namespace
          "aws:RequestTag/kubernetes-service-account" = each.value.name
        }
      }
    }]
  })
}

resource "aws_iam_role_policy" "webhook" {
  count = contains(keys(local.new_roles), "webhook") ? 1 : 0

  name = "read-associations"
  role = aws_iam_role.this["webhook"].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = "eks:ListPodIdentityAssociations", Resource = local.cluster_arn },
      {
        Effect   = "Allow"
        Action   = "eks:DescribePodIdentityAssociation"
        Resource = "${replace(local.cluster_arn, ":cluster/", ":podidentityassociation/")}/*"
      },
    ]
  })
}

resource "aws_iam_role_policy_attachment" "vpc_cni_ipv4" {
  count = local.new_cni_role && local.ip_family == "ipv4" ? 1 : 0

  role       = aws_iam_role.this["vpc_cni"].name
  policy_arn = "arn:${local.partition}:iam::aws:policy/AmazonEKS_CNI_Policy"
}

# AWS has no managed policy for IPv6. These are the actions in the CNI's docs/iam-policy.md.
resource "aws_iam_role_policy" "vpc_cni_ipv6" {
  count = local.new_cni_role && local.ip_family == "ipv6" ? 1 : 0

  name = "assign-ipv6"
  role = aws_iam_role.this["vpc_cni"].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect = "Allow"
        Action = [
          "ec2:AssignIpv6Addresses",
          "ec2:DescribeInstances",
          "ec2:DescribeInstanceTypes",
          "ec2:DescribeNetworkInterfaces",
          "ec2:DescribeSecurityGroups",
          "ec2:DescribeSubnets",
          "ec2:DescribeTags",
        ]
        Resource = "*"
      },
      { Effect = "Allow", Action = ["ec2:CreateTags"], Resource = "arn:${local.partition}:ec2:*:*:network-interface/*" },
    ]
  })
}

resource "aws_eks_pod_identity_association" "this" {
  for_each = local.accounts

  region          = local.region
  cluster_name    = local.cluster_name
  namespace       = each.value.namespace
  service_account = each.value.name
  role_arn        = local.role_arns[each.key]
  tags            = var.tags

  # aws-node has few tries, so its first credentials must already carry their rights.
  depends_on = [aws_iam_role_policy.webhook, aws_iam_role_policy.vpc_cni_ipv6, aws_iam_role_policy_attachment.vpc_cni_ipv4]
}
