# A container that names the account's role is completed. One that names another
# keeps the credentials that it had, and one with an empty variable has opted out.
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE"}
spec:
  containers:
  - name: same
    env: [{name: AWS_ROLE_ARN, value: "APP_ROLE"}]
  - name: file
    env: [{name: AWS_WEB_IDENTITY_TOKEN_FILE, value: IRSA_DIR/token}]
  - name: other
    env: [{name: AWS_ROLE_ARN, value: 'own'}]
  - name: unseen
    env: [{name: AWS_ROLE_ARN, valueFrom: {secretKeyRef: {name: s, key: k}}}]
  - name: out
    env: [{name: AWS_ROLE_ARN, value: ''}]
rule: irsa
want: |
  container same
    AWS_ROLE_ARN=APP_ROLE
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    mount aws-iam-token at IRSA_DIR
  container file
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    AWS_ROLE_ARN=APP_ROLE
    mount aws-iam-token at IRSA_DIR
  container other
    AWS_ROLE_ARN=own
    mount aws-iam-token at IRSA_DIR
  container unseen
    AWS_ROLE_ARN=<valueFrom>
    mount aws-iam-token at IRSA_DIR
  container out
    AWS_ROLE_ARN=
  volume aws-iam-token: token for sts.amazonaws.com, 86400 s
warnings:
- container "other" does not get the service account's role
- container "unseen" does not get the service account's role
