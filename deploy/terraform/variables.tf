variable "cluster_arn" {
  description = "The EKS cluster's ARN, which gives its name, region and partition."
  type        = string

  validation {
    condition     = can(regex("^arn:[a-z-]+:eks:[a-z0-9-]+:[0-9]{12}:cluster/[\\w-]+$", trimspace(var.cluster_arn)))
    error_message = "Give the cluster's ARN, such as module.eks.cluster_arn, and not its name."
  }
}

variable "cluster_endpoint" {
  description = "The API server's URL. podcreds uses it so that it can start before kube-proxy."
  type        = string

  validation {
    condition     = can(regex("^https://\\S+$", trimspace(var.cluster_endpoint)))
    error_message = "Give a URL that starts with https://, such as module.eks.cluster_endpoint."
  }
}

variable "image_repository" {
  description = "Where `make push` put the image, with no tag. Nodes must be able to pull it with the node role."
  type        = string

  validation {
    condition     = can(regex("^([^\\s@/]+/)+[^\\s@:/]+$", trimspace(var.image_repository)))
    error_message = "Give a registry and a repository with no tag. The tag goes in image_tag."
  }
}

variable "image_tag" {
  description = "The image's tag. Empty means the chart's own version."
  type        = string
  default     = ""
  nullable    = false
}

variable "namespace" {
  description = "The namespace to install into."
  type        = string
  default     = "kube-system"
  nullable    = false
}

variable "ip_family" {
  description = "The cluster's address family: ipv4 or ipv6."
  type        = string
  default     = "ipv4"
  nullable    = false

  validation {
    condition     = contains(["ipv4", "ipv6"], lower(trimspace(var.ip_family)))
    error_message = "Give ipv4 or ipv6."
  }
}

variable "agent_port" {
  description = "The port that the agent serves credentials on."
  type        = number
  default     = 80
  nullable    = false

  validation {
    condition     = var.agent_port >= 1 && var.agent_port <= 65535 && floor(var.agent_port) == var.agent_port
    error_message = "Give a whole number from 1 to 65535."
  }
}

variable "late_binding" {
  description = "Which pods are wired before they have an association: labelled or all."
  type        = string
  default     = "labelled"
  nullable    = false

  validation {
    condition     = contains(["labelled", "all"], lower(trimspace(var.late_binding)))
    error_message = "Give labelled or all."
  }
}

variable "vpc_cni" {
  description = "Whether to give aws-node a role and an association."
  type        = bool
  default     = true
  nullable    = false
}

variable "existing_role_arns" {
  description = "Roles to associate instead of creating them, under the keys webhook and vpc_cni."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = length(setsubtract(keys(var.existing_role_arns), ["webhook", "vpc_cni"])) == 0
    error_message = "The keys are webhook and vpc_cni."
  }
}

variable "permissions_boundary" {
  description = "The ARN of a permissions boundary for the roles."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for the roles and associations."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "values" {
  description = "More chart values, as YAML documents. They cannot override what the other variables set."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "oidc_provider_arn" {
  description = "The cluster's IAM OIDC provider, such as module.eks.oidc_provider_arn. Only trust_patterns needs it."
  type        = string
  default     = null

  validation {
    condition     = var.oidc_provider_arn == null ? length(var.trust_patterns) == 0 : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:oidc-provider/\\S+$", trimspace(var.oidc_provider_arn)))
    error_message = "Give the ARN of the cluster's IAM OIDC provider, which trust_patterns needs."
  }
}

variable "trust_patterns" {
  description = "The patterns of ClusterAssociations, to get a trust policy for each in the output trust_policies."
  type        = map(object({ namespaces = list(string), service_accounts = list(string) }))
  default     = {}
  nullable    = false

  validation {
    condition = alltrue([
      for p in values(var.trust_patterns) : length(p.namespaces) > 0 && length(p.service_accounts) > 0 &&
      alltrue([for name in concat(p.namespaces, p.service_accounts) : can(regex("^[a-z0-9*.-]+$", name))])
    ])
    error_message = "Give at least one namespace and one service account, in lower case, with * as the only wildcard."
  }
}
