# An association, its service account and a Deployment, applied together by
# Argo CD or by `kubectl apply -f`. The pods start before EKS knows of the
# association, and get its role with no restart, sleep or pre-sync Job.
#
# Set clusterName and roleARN. The cluster needs podcreds and ACK's EKS controller.
apiVersion: v1
kind: Namespace
metadata:
  name: reports
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
---
apiVersion: eks.services.k8s.aws/v1alpha1
kind: PodIdentityAssociation
metadata:
  name: reports
  namespace: reports
  annotations:
    # Within one wave Argo CD applies custom resources after Deployments.
    # podcreds needs this object to exist before the pods, but not to be reconciled.
    argocd.argoproj.io/sync-wave: "-1"
spec:
  clusterName: my-cluster
  namespace: reports
  serviceAccount: reports
  roleARN: arn:aws:iam::111122223333:role/reports
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reports
  namespace: reports
  annotations:
    # The start gate holds the containers until credentials work. A program
    # that retries its first AWS call does not need it.
    podcreds.io/wait: 2m
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
  namespace: reports
spec:
  replicas: 2
  selector:
    matchLabels:
      app: reports
  template:
    metadata:
      labels:
        app: reports
    spec:
      serviceAccountName: reports
      containers:
        - name: reports
          image: public.ecr.aws/aws-cli/aws-cli:latest
          command: [sh, -c, "aws sts get-caller-identity && exec sleep 2147483647"]
