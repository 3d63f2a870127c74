# An annotation stays text: the kubelet must not expand it to a container's secret.
annotations: {eks.amazonaws.com/role-arn: 'arn:$(PASSWORD)"}]'}
spec: {containers: [{name: app}]}
rule: irsa
want: |
  container app
    AWS_ROLE_ARN=arn:$$(PASSWORD)"}]
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    mount aws-iam-token at IRSA_DIR
  volume aws-iam-token: token for sts.amazonaws.com, 86400 s
warnings: [it is not the ARN of a role]
