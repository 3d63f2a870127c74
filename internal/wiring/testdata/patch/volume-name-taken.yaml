# The user's own volume has the token's name, and is mounted nowhere new.
facts: {eks: true}
spec:
  volumes: [{name: eks-pod-identity-token, emptyDir: {}}]
  containers:
  - name: app
    volumeMounts: [{name: eks-pod-identity-token, mountPath: /scratch}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at /scratch
    mount eks-pod-identity-token-podcreds at AGENT_DIR
  volume eks-pod-identity-token
  volume eks-pod-identity-token-podcreds: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
