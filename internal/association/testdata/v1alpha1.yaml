# Objects as users have them stored. Every release must read these unchanged.
apiVersion: podcreds.io/v1alpha1
kind: Association
metadata: {namespace: default, name: api}
spec:
  roleArn: arn:aws:iam::111122223333:role/api
  targetRoleArn: arn:aws:iam::444455556666:role/data
  externalId: shop-7
  sessionName: kafka
  duration: 30m
  policy: '{"Statement":{"Effect":"Allow","Action":"s3:*","Resource":"*"}}'
---
apiVersion: podcreds.io/v1alpha1
kind: MirroredAssociation
metadata: {name: default.api}
spec:
  namespace: default
  serviceAccount: api
  origin: EKS
  associationId: a-0123456789abcdefg
  roleArn: arn:aws:iam::111122223333:role/eks
  targetRoleArn: arn:aws:iam::444455556666:role/target
  createdAt: "2027-01-01T10:00:00Z"
  modifiedAt: "2027-01-02T10:00:00Z"
---
apiVersion: podcreds.io/v1alpha1
kind: MirroredAssociation
metadata: {name: default.soon}
spec:
  namespace: default
  serviceAccount: soon
  origin: Expected
  source: podidentityassociations.eks.services.k8s.aws/default/soon
  expiresAt: "2999-01-01T00:00:00Z"
