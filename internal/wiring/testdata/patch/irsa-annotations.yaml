# The account's annotations outrank the flags, however they are typed.
settings: {region: us-west-2}
annotations:
  eks.amazonaws.com/role-arn: " APP_ROLE\r\n"
  eks.amazonaws.com/audience: " custom "
  eks.amazonaws.com/sts-regional-endpoints: " tRUE"
  eks.amazonaws.com/token-expiration: "7200\n"
spec: {containers: [{name: app}]}
rule: irsa
want: |
  container app
    AWS_STS_REGIONAL_ENDPOINTS=regional
    AWS_DEFAULT_REGION=us-west-2
    AWS_REGION=us-west-2
    AWS_ROLE_ARN=APP_ROLE
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    mount aws-iam-token at IRSA_DIR
  volume aws-iam-token: token for custom, 7200 s
