apiVersion: v2
name: podcreds
description: AWS credentials for Kubernetes pods, without races, restarts or ordering rules
type: application
version: 0.1.0
appVersion: 0.1.0
# The webhook's match conditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [aws, eks, iam, pod-identity]
