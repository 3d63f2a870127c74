# The managed webhook's web identity goes, and the user's own stays.
facts: {eks: true}
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE"}
spec:
  containers:
  - name: app
    env: [{name: AWS_ROLE_ARN, value: 'APP_ROLE'}, {name: HTTP_PROXY, value: 'http://proxy'}, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: 'IRSA_DIR/token'}, {name: NO_PROXY, value: '.svc'}]
  - name: own
    env: [{name: AWS_ROLE_ARN, value: 'other'}, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: 'IRSA_DIR/token'}]
rule: eks
want: |
  container app
    HTTP_PROXY=http://proxy
    NO_PROXY=.svc
    NO_PROXY=$(NO_PROXY),169.254.170.23
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container own
    AWS_ROLE_ARN=other
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
