# The annotation keeps the region out altogether.
settings: {region: us-west-2}
facts: {eks: true}
metadata: {annotations: {podcreds.io/inject-region: "False"}}
spec:
  containers:
  - name: app
    envFrom: [{configMapRef: {name: env}}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
