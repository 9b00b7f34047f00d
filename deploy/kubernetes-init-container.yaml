# Checks a pod's GPUs before its work starts. If they do not pass, the work never starts, and
# `kubectl logs POD --container check-gpus` says why.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  initContainers:
    - name: check-gpus
      image: registry.example/runplan:1
      command: [runplan, quick, --deadline=50s, --out=/check/results]
      # The end of the log, which has the verdict, then shows in `kubectl describe pod`.
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        limits:
          # As many as the work has: the kubelet hands an init container's GPUs on to it.
          nvidia.com/gpu: 2
      volumeMounts:
        - { name: check, mountPath: /check }
  containers:
    - name: train
      image: registry.example/train:1
      command: [train]
      resources:
        limits:
          nvidia.com/gpu: 2
  volumes:
    - name: check
      emptyDir: {}
