# The user's path stays, with a warning when no token is there.
facts: {eks: true}
spec:
  containers:
  - name: app
    env: [{name: AGENT_FILE_VAR, value: '/nowhere'}]
rule: eks
want: |
  container app
    AGENT_FILE_VAR=/nowhere
    AGENT_URI_VAR=AGENT_URL
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
warnings:
- no service account token is mounted
