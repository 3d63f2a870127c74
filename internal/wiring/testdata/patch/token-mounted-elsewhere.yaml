# The variable follows the user's own mount and file name.
facts: {eks: true}
spec:
  volumes:
  - name: eks-pod-identity-token
    projected: {sources: [{serviceAccountToken: {audience: pods.eks.amazonaws.com, path: jwt}}]}
  containers:
  - name: app
    volumeMounts: [{name: eks-pod-identity-token, mountPath: /own}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=/own/jwt
    mount eks-pod-identity-token at /own
  volume eks-pod-identity-token: jwt for pods.eks.amazonaws.com
