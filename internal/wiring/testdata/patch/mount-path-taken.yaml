# Two mounts at one path would make the pod invalid.
facts: {eks: true}
spec:
  volumes: [{name: own, emptyDir: {}}]
  containers:
  - name: app
    volumeMounts: [{name: own, mountPath: AGENT_DIR/}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR-podcreds/eks-pod-identity-token
    mount own at AGENT_DIR/
    mount eks-pod-identity-token at AGENT_DIR-podcreds
  volume own
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
