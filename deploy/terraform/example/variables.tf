variable "name" {
  description = "The cluster's name."
  type        = string
  default     = "podcreds-example"
}

variable "region" {
  description = "The AWS region."
  type        = string
}

variable "vpc_id" {
  description = "The VPC for the cluster."
  type        = string
}

variable "subnet_ids" {
  description = "Private subnets in at least two zones, with a route to ECR, EC2, EKS and EKS Auth."
  type        = list(string)
}

variable "admin_cidrs" {
  description = "The addresses that may reach the API server, this machine's among them."
  type        = list(string)
}

variable "image_repository" {
  description = "Where `make push` put the image."
  type        = string
}
